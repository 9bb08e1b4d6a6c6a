import pytest
import torch

from support.containers import assert_holds, numbered, traceable
from support.dispatch import Recording
from support.plain import assert_leaves, leaves_of
from tensorgrove import TensorDict


def test_rows_are_written_and_read_by_an_index_on_the_device(device):
    ids = numbered((4, 2))
    td = traceable(ids).to(device.type)
    order = torch.tensor([3, 0], device=device)
    td[order] = traceable(ids[:2])
    ids[order.cpu()] = ids[:2].clone()
    assert td["n", "pair"].device == td.device == device
    assert_holds(torch.cat([td[order], td[1:]]).cpu(), torch.cat([ids[order.cpu()], ids[1:]]))


def many_leaves(*dtypes):
    leaves = {
        (str(dtype), str(n)): (torch.rand(4, n) * 9 + 1).to(dtype)
        for dtype in dtypes
        for n in range(1, 9)
    }
    return TensorDict(leaves, [4])


@pytest.mark.parametrize(
    "operation",
    [
        lambda x, y: (x + y) * y - 1,
        lambda x, y: 2 / x.sqrt() ** 2,
        lambda x, y: x.add(y, alpha=2).maximum(y * 3).clamp_max(20),
        lambda x, y: x.mul_(y).neg_().add_(3),
        lambda x, y: x.addcmul(y, y, value=2),
        lambda x, y: x * torch.arange(4, device=x.device),
    ],
)
def test_arithmetic_equals_that_of_the_cpu(operation, device):
    x, y = (many_leaves(torch.float32, torch.float64, torch.int64) for _ in range(2))
    on_gpu = operation(x.to(device), y.to(device))
    assert_leaves(on_gpu.cpu(), leaves_of(operation(x, y)), exact=False)


@pytest.mark.parametrize(
    "operation", [lambda td: td + td, lambda td: td.mul_(2), lambda td: td.exp()]
)
def test_arithmetic_is_fused(operation, device):
    td = many_leaves(torch.float32).to(device)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        operation(td)
    names = [event.name for event in profile.events() if event.cpu_parent is None]
    assert sum(name.startswith("aten::_foreach_") for name in names) == 1


def test_a_consolidated_batch_moves_in_one_transfer(device):
    ids = numbered((4, 2))
    td = traceable(ids).consolidate()
    with Recording() as recording:
        moved = td.to(device)
    names = [func.overloadpacket.__name__ for func in recording.operators]
    assert sum(name in ("_to_copy", "copy_") for name in names) == 1
    assert moved.is_consolidated()
    assert all(leaf.device == device for leaf in moved.values(True, True))
    assert_holds(moved.cpu(), ids)
