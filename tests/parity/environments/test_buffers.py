"""Replay buffers of TorchRL and of tensorgrove. Run with .peers/torchrl on the path."""

import os
import random
import shutil
from pathlib import Path

import pytest
import tensordict
import torch
import torchrl.data
from torchrl.data.postprocs import MultiStep

import tensorgrove.data
from support.processes import python
from support.replay import Environments, seeded

pytestmark = pytest.mark.filterwarnings("ignore:SliceSampler returned a short")

ROOT = Path(__file__).parents[3]
LIBRARIES = (tensorgrove.data, torchrl.data)
SAMPLERS = {
    "uniform": lambda data: data.RandomSampler(),
    "passes": lambda data: data.SamplerWithoutReplacement(),
    "whole batches": lambda data: data.SamplerWithoutReplacement(drop_last=True),
    "slices": lambda data: data.SliceSampler(slice_len=3),
    "slices by flag": lambda data: data.SliceSampler(num_slices=2, end_key=("next", "done")),
    "short slices": lambda data: data.SliceSampler(slice_len=6, strict_length=False),
    "by time": lambda data: data.SliceSampler(
        slice_len=6, strict_length=False, output_layout="batch_time"
    ),
    "unmarked": lambda data: data.SliceSampler(slice_len=3, truncated_key=None, init_key=None),
    "priorities": lambda data: data.PrioritizedSampler(40, 0.7, 0.5),
}


def made(data, sampler, ndim, **options):
    return data.TensorDictReplayBuffer(
        storage=data.LazyTensorStorage(40, ndim=ndim),
        sampler=SAMPLERS[sampler](data),
        generator=seeded(),
        **options,
    )


def theirs(td):
    return tensordict.TensorDict(td.clone().to_dict(), td.batch_size)


def collected(source, steps, ndim):
    batch = source.collect(steps)
    batch["is_init"] = batch["observation"][..., 1:] == 0
    return batch if ndim == 2 else batch[0]


def assert_same(ours, peer):
    assert (ours.batch_size, ours.names) == (peer.batch_size, peer.names)
    torch.testing.assert_close(ours.to_dict(), peer.to_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "priorities"])
@pytest.mark.parametrize("ndim", [1, 2])
def test_one_generator_gives_the_same_samples(sampler, ndim):
    ours, peer = (made(data, sampler, ndim, batch_size=6) for data in LIBRARIES)
    # With two dimensions, TorchRL cannot write a single step.
    source, choose = Environments(ndim, 0), random.Random(0)
    for steps in [15, *choose.choices([ndim, ndim, 3, 9], k=25)]:
        batch = collected(source, steps, ndim)
        if steps == 1:
            indices = ours.add(batch[..., 0]), peer.add(theirs(batch[..., 0]))
        else:
            indices = ours.extend(batch), peer.extend(theirs(batch))
        torch.testing.assert_close(*indices)
        assert (len(ours), ours.write_count) == (len(peer), peer.write_count)
        for _ in range(choose.randint(0, 3)):
            assert_same(ours.sample(), peer.sample())
    # With two dimensions, TorchRL cannot take an integer.
    for index in (slice(None), slice(1, 2), 1 if ndim == 1 else slice(1)):
        assert_same(ours[index], peer[index].exclude("index"))


def weights_by_row(buffer):
    batch = buffer.sample(4000)
    index = map(str, batch["index"].tolist())
    return dict(zip(index, batch["priority_weight"].tolist(), strict=True))


@pytest.mark.parametrize("ndim", [1, 2])
def test_priorities_give_the_same_weights(ndim):
    ours, peer = (made(data, "priorities", ndim) for data in LIBRARIES)
    source = Environments(ndim, 0)
    for round in range(8):
        batch = collected(source, 7, ndim)
        ours.extend(batch)
        peer.extend(theirs(batch))
        index = ours.sample(5)["index"].unique(dim=0)
        for buffer in (ours, peer):
            buffer.update_priority(
                index, 1 + torch.rand(len(index), generator=seeded(round)) * round
            )
        assert weights_by_row(ours) == pytest.approx(weights_by_row(peer), rel=1e-5)


def test_n_step_transitions():
    rows = Environments(1, 0).collect(30)[0]
    expected = MultiStep(0.9, 3)(theirs(rows))
    buffer = tensorgrove.data.ReplayBuffer(
        sampler=tensorgrove.data.SamplerWithoutReplacement(shuffle=False),
        transform=tensorgrove.data.MultiStepTransform(3, 0.9),
    )
    buffer.extend(rows)
    # TorchRL keeps the flags of the first step, and so bootstraps past a termination.
    flags = [("next", key) for key in ("done", "terminated", "truncated")]
    torch.testing.assert_close(
        buffer.sample(30).exclude(*flags).to_dict(), expected.exclude(*flags).to_dict()
    )


SAVES = [("uniform", 1, 25), ("passes", 1, 53), ("priorities", 1, 53), ("slices", 2, 13)]


def used_by_torchrl(sampler, ndim, steps):
    buffer, source = made(torchrl.data, sampler, ndim, batch_size=6), Environments(ndim, 0)
    for _ in range(steps):
        buffer.extend(theirs(collected(source, ndim, ndim)))
    index = buffer.sample()["index"]
    if sampler == "priorities":
        buffer.update_priority(index, index / 20 + 1)
    return buffer, source


def save_all(folder):
    for case in SAVES:
        used_by_torchrl(*case)[0].dumps(Path(folder, case[0]))


@pytest.fixture(scope="module", params=["this release", "the previous one"])
def saves(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    if request.param == "this release":
        save_all(folder)
        return folder
    path = os.pathsep.join(
        map(str, [ROOT / ".peers/torchrl-previous", ROOT / ".peers/torchrl", ROOT / "tests"])
    )
    code = "import runpy, sys; runpy.run_path(sys.argv[1])['save_all'](sys.argv[2])"
    python("-c", code, __file__, folder, env={**os.environ, "PYTHONPATH": path})
    return folder


@pytest.mark.parametrize(("sampler", "ndim", "steps"), SAVES)
def test_torchrls_saves_load_and_go_on(saves, sampler, ndim, steps):
    peer, source = used_by_torchrl(sampler, ndim, steps)
    ours = made(tensorgrove.data, sampler, ndim)
    ours.loads(saves / sampler)
    for _ in range(3):
        assert_same(ours[:], peer[:].exclude("index"))
        if sampler == "priorities":
            assert weights_by_row(ours) == pytest.approx(weights_by_row(peer), rel=1e-5)
        else:
            assert_same(ours.sample(), peer.sample())
        batch = collected(source, 3, ndim)
        assert torch.equal(ours.extend(batch), peer.extend(theirs(batch)))
    assert ours.write_count == peer.write_count


@pytest.mark.parametrize(
    "rows",
    [
        torch.arange(3),
        {"a": (torch.ones(3, 2), torch.arange(3))},
        tensordict.TensorDict(text=tensordict.NonTensorStack(*"abc"), batch_size=3),
    ],
    ids=["tensor", "pytree", "text"],
)
def test_saves_of_other_rows(tmp_path, rows):
    peer = torchrl.data.ReplayBuffer(storage=torchrl.data.LazyTensorStorage(5))
    peer.extend(rows)
    peer.dumps(tmp_path)
    (ours := tensorgrove.data.ReplayBuffer()).loads(tmp_path)
    if isinstance(rows, tensordict.TensorDict):
        assert ours["text"] == ["a", "b", "c"]
    else:
        torch.testing.assert_close(ours[:], rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("writer/metadata.json", '{"cursor": 400}'),
        ("storage/storage_metadata.json", '{"len": 41, "is_pytree": false}'),
        ("storage/observation.memmap", "cut"),
        ("sampler/sumtree.memmap", "cut"),
        ("sampler/sampler_metadata.json", '{"_alpha": "one"}'),
        ("buffer_metadata.json", "{"),
    ],
)
def test_a_damaged_save_is_refused(saves, tmp_path, name, content):
    shutil.copytree(saves / "priorities", tmp_path / "save")
    (tmp_path / "save" / name).write_text(content)
    buffer = made(tensorgrove.data, "priorities", 1)
    with pytest.raises(ValueError, match=f"cannot load {tmp_path}"):
        buffer.loads(tmp_path / "save")
    assert len(buffer) == 0
