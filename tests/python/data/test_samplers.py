"""Which rows the samplers draw, and how often."""

import random

import pytest
import torch

from support.replay import assert_distributed, numbered, seeded
from tensorgrove import TensorDict, data
from tensorgrove.data import LazyTensorStorage, PrioritizedSampler, SamplerWithoutReplacement


def filled(sampler, size, count, ndim=1, **options):
    buffer = data.TensorDictReplayBuffer(
        storage=LazyTensorStorage(size, ndim=ndim), sampler=sampler, generator=seeded(), **options
    )
    rows = numbered(0, count)
    buffer.extend(rows if ndim == 1 else rows.view(2, -1))
    return buffer


def priorities_of(buffer):
    return buffer.state_dict()["buffer"]["sampler_state", "priorities"].tolist()


@pytest.mark.parametrize("ndim", [1, 2])
def test_uniform_draws(ndim):
    assert_distributed(filled(None, 64, 38, ndim).sample(20_000)["id"], [1] * 38)


@pytest.mark.parametrize("ndim", [1, 2])
@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_a_pass_draws_each_row_once(ndim, drop_last, sizes):
    buffer = filled(SamplerWithoutReplacement(drop_last), 16, 10, ndim, batch_size=4)
    passes = [[batch["id"] for batch in buffer] for _ in range(400)]
    assert all([len(ids) for ids in each] == sizes for each in passes)
    assert all(len(torch.cat(each).unique()) == sum(sizes) for each in passes)
    assert_distributed(torch.stack([each[0][0] for each in passes]), [1] * 10)


def test_a_pass_in_order_starts_again_with_more_rows():
    buffer = filled(SamplerWithoutReplacement(shuffle=False), 9, 3, batch_size=2)
    assert buffer.sample()["id"].tolist() == [0, 1]
    buffer.extend(numbered(3, 1))
    assert [batch["id"].tolist() for batch in buffer] == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="3 rows give no batch of size 4"):
        filled(SamplerWithoutReplacement(drop_last=True), 9, 3).sample(4)


@pytest.mark.parametrize("size", [1, 16, 17, 300])
def test_prioritised_draws_and_weights(size):
    buffer = filled(PrioritizedSampler(size + 5, 0.7, 0.4, eps=0), size + 5, size)
    priorities = torch.rand(size, generator=seeded(), dtype=torch.float64) + 0.2
    priorities[1::3] = 0
    buffer.update_priority(torch.arange(size), priorities)
    for alpha, beta in [(0.7, 0.4), (2, 1)]:
        buffer.sampler.alpha, buffer.sampler.beta = alpha, beta
        batch, masses = buffer.sample(40_000), priorities**alpha
        if size > 1:
            assert_distributed(batch["id"], masses)
        weights = (masses / masses[masses > 0].min()) ** -beta
        torch.testing.assert_close(batch["priority_weight"], weights[batch["id"]].float())


@pytest.mark.parametrize("within", [False, True])
def test_random_updates_agree_with_a_list(within):
    choose, size = random.Random(0), 300
    sampler = PrioritizedSampler(size, 1, 1, eps=0, max_priority_within_buffer=within)
    buffer, model, greatest = filled(sampler, size, 1), {0: 1}, 1
    for _ in range(200):
        if choose.random() < 0.4:
            index = buffer.extend(numbered(0, choose.randint(1, 12))).tolist()
            kept = [priority for at, priority in model.items() if at not in index]
            model |= dict.fromkeys(index, max(kept) if within else greatest)
        else:
            index = choose.choices(list(model), k=choose.randint(1, 30))
            given = [choose.uniform(0.1, 9) for _ in index]
            buffer.update_priority(index, given)
            model |= zip(index, given, strict=True)
            greatest = max(greatest, *given)
        batch = buffer.sample(5)
        weights = [min(model.values()) / model[at] for at in batch["index"].tolist()]
        assert batch["priority_weight"].tolist() == pytest.approx(weights)
    assert priorities_of(buffer) == [model[at] for at in range(size)]
    assert_distributed(buffer.sample(40_000)["index"], priorities_of(buffer))
    buffer.empty()
    assert sampler.default_priority == 1


def test_huge_priorities_leave_no_trace():
    buffer = filled(PrioritizedSampler(40, 1, 1, eps=0), 40, 40)
    buffer.update_priority(3, 1e30)
    buffer.update_priority(3, 1)
    assert_distributed(buffer.sample(20_000)["id"], [1] * 40)


@pytest.mark.parametrize(
    ("reduction", "expected"), [("max", 6), ("min", 1), ("mean", 3), ("median", 2), ("sum", 9)]
)
def test_written_rows_bring_their_priorities(reduction, expected):
    buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, reduction=reduction)
    errors = torch.tensor([[1.0, 6, 2], [2, 12, 4]], requires_grad=True)
    rows = numbered(0, 2).set("td_error", errors)
    buffer.extend(rows)
    buffer.add(rows[0])
    assert priorities_of(buffer) == [expected, 2 * expected, expected]


def test_priorities_of_environments_side_by_side():
    buffer = filled(PrioritizedSampler(12, 1, 1), 12, 6, ndim=2)
    rows = numbered(6, 6).view(2, 3)
    buffer.update_priority(buffer.extend(rows), rows["id"])
    assert priorities_of(buffer)[6:] == [6, 9, 7, 10, 8, 11]
    batch = buffer.sample(900)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"][:, None] + 1.0))
    assert priorities_of(buffer) == (buffer["id"].T.flatten() + 1).tolist()


@pytest.mark.parametrize(
    ("bad", "message"), [(-1.0, "negative"), (torch.nan, "NaN"), (torch.inf, "infinite")]
)
def test_a_bad_priority_changes_nothing(bad, message):
    buffer = data.TensorDictPrioritizedReplayBuffer(alpha=1, beta=1)
    buffer.extend(numbered(0, 2).set("td_error", torch.ones(2, 2)))
    with pytest.raises(ValueError, match=f"a priority is {message}"):
        buffer.update_priority([0, 1], [5.0, bad])
    with pytest.raises(ValueError, match=f"a priority is {message}"):
        buffer.extend(numbered(2, 2).set("td_error", torch.tensor([[5, 5], [5, bad]])))
    assert (len(buffer), priorities_of(buffer), buffer.sampler.default_priority) == (2, [1, 1], 1)


def test_bad_arguments():
    buffer = filled(PrioritizedSampler(8, 1, 1, eps=0), 8, 3)
    for index in (3, -1):
        with pytest.raises(IndexError, match="out of range for the 3 rows"):
            buffer.update_priority([0, index], 5)
    with pytest.raises(ValueError, match=r"priorities have shape \[3\]"):
        buffer.update_priority([0, 1], [1, 2, 3])
    assert priorities_of(buffer) == [1, 1, 1]
    buffer.update_priority([0, 1, 2], 0)
    with pytest.raises(RuntimeError, match="add up to 0"):
        buffer.sample(1)
    with pytest.raises(ValueError, match="max_capacity is 4"):
        filled(PrioritizedSampler(4, 1, 1), 8, 3)
    with pytest.raises(ValueError, match="alpha must be"):
        buffer.sampler.alpha = -1
    with pytest.raises(AttributeError, match="is fixed"):
        SamplerWithoutReplacement().shuffle = False
    with pytest.raises(TypeError, match="would never run"):
        type("Mine", (data.RandomSampler,), {"sample": print})


def test_slices_end_at_terminated_and_truncated_if_the_rows_have_no_done():
    step = torch.arange(9)
    flags = {"terminated": (step == 2).unsqueeze(1), "truncated": (step == 5).unsqueeze(1)}
    buffer = data.TensorDictReplayBuffer(
        storage=LazyTensorStorage(9), sampler=data.SliceSampler(slice_len=3), generator=seeded()
    )
    buffer.extend(TensorDict({"step": step, "next": flags}, [9]))
    assert buffer.sample(300)["step"][::3].unique().tolist() == [0, 3, 6]
