"""Copies to, from and within a device: their values, and how many waits and launches they take."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from support.devices import accelerator
from tensorgrove import TensorDict, lazy_stack

DTYPES = [torch.bool, torch.uint8, torch.half, torch.float, torch.long, torch.complex128]
LAYOUTS = {
    "plain": lambda x: x,
    "offset": lambda x: torch.cat([x[:1], x])[1:],
    "transposed": lambda x: x.mT.contiguous().mT,
    "gaps": lambda x: x.repeat(1, 1, 2)[..., ::2],
    "expanded": lambda x: x[:1].expand(x.shape),
    "conjugate": lambda x: x.conj(),
}
# The widest is too large to be packed.
leaves = st.tuples(
    st.sampled_from(DTYPES), st.sampled_from([0, 1, 3, 8, 12_000]), st.sampled_from(list(LAYOUTS))
)


def made(forms, device):
    values = {
        ("nested", str(at)) if at % 2 else str(at): LAYOUTS[layout](
            torch.randint(0, 3, (3, 2, width)).to(device, dtype)
        )
        for at, (dtype, width, layout) in enumerate(forms)
    }
    return TensorDict(values, [3])


@given(st.lists(leaves, max_size=6), st.sampled_from(["up", "down", "within"]), st.booleans())
def test_each_leaf_is_as_if_it_had_been_copied_alone(forms, way, non_blocking):
    device = accelerator()
    td = made(forms, "cpu" if way == "up" else device)
    target = "cpu" if way == "down" else device
    moved = td.clone() if way == "within" else td.to(target, non_blocking=non_blocking)
    # Before anything else waits for the device.
    arrived = {key: leaf.clone() for key, leaf in moved.items(True, True)}
    for key, leaf in td.items(True, True):
        expected, own = leaf.to(target, copy=True), moved[key]
        torch.testing.assert_close(arrived[key], expected, rtol=0, atol=0)
        assert own.stride() == expected.stride() or not own.numel()
        assert own.untyped_storage().nbytes() == expected.untyped_storage().nbytes()


@given(st.lists(st.tuples(leaves, leaves), min_size=1, max_size=6), st.booleans(), st.booleans())
def test_writes_reach_their_targets(pairs, from_device, to_device):
    device = accelerator()
    source = made([form for form, _ in pairs], device if from_device else "cpu")
    forms = [(*own[:2], "plain" if it == "expanded" else it) for own, (*_, it) in pairs]
    target = made(forms, device if to_device else "cpu")
    versions = {key: leaf._version for key, leaf in target.items(True, True)}
    arrived = target.update_(source, non_blocking=True).apply(torch.clone)
    for key, leaf in source.items(True, True):
        assert arrived[key].cpu().equal(leaf.cpu())
        assert target[key]._version > versions[key] or not leaf.numel()


def twenty():
    dtypes = [torch.float, torch.long, torch.bool, torch.double]
    entries = {("n", str(at)) if at > 15 else str(at): dtypes[at % 4] for at in range(20)}
    return TensorDict({key: torch.ones(10, 3, dtype=it) for key, it in entries.items()}, [10])


COUNTS = {
    "host.to(device)": (1, 2),
    "host.to(device, torch.half)": (1, 2),
    "host.to(device, non_blocking=True)": (0, 2),
    "host.to(device, non_blocking_pin=True)": (0, 20),
    "packed.to(device)": (1, 0),
    "host.consolidate(device=device)": (1, 3),
    "host.consolidate(device=device, non_blocking=True)": (0, 3),
    "lazy_stack([host, host]).to(device)": (1, 2),
    "td.cpu()": (1, 1),
    "td.to('cpu', non_blocking=True)": (1, 1),
    "TensorDict(host.to_dict(), [10], device=device)": (1, 2),
    "TensorDict(host.to_dict(), [10], device=device, non_blocking=True)": (0, 2),
    "td.set('inner', host)": (1, 2),
    "td.set('inner', host, non_blocking=True)": (0, 2),
    "td.set_('0', host['0'], non_blocking=True)": (0, 2),
    "td.set_at_('0', host['0'][0], 1, non_blocking=True)": (0, 2),
    "td.update(host)": (1, 2),
    "td.update(host, non_blocking=True)": (0, 2),
    "td.update(host, inplace=True, non_blocking=True)": (0, 3),
    "td.update_(host)": (1, 3),
    "td.update_(host, non_blocking=True)": (0, 3),
    "td.copy_(host, non_blocking=True)": (0, 3),
    "td.update_at_(host[:2], slice(2), non_blocking=True)": (0, 3),
    "td.copy_at_(host[0], 1, non_blocking=True)": (0, 3),
    "host.update_(td, non_blocking=True)": (1, 1),
    "td.update_(other)": (0, 1),
    "td.clone()": (0, 1),
    "td.zero_()": (0, 20),
    "td[torch.tensor([3, 1])]": (0, 21),
    "td[torch.arange(10) < 3]": (0, 21),
    "td[mask]": (1, 21),
    "host[mask]": (2, 1),
}


@pytest.mark.parametrize(("statement", "expected"), COUNTS.items())
def test_waits_and_launches(device, counted, statement, expected):
    host = twenty()
    names = {"host": host, "packed": host.consolidate(), "td": host.to(device), "device": device}
    names |= {"other": host.to(device), "mask": torch.arange(10, device=device) < 3}
    with counted() as events:
        eval(statement, {**globals(), "lazy_stack": lazy_stack}, names)
    assert events.counts() == expected, events


@pytest.mark.parametrize(
    "move",
    [
        lambda td: td.to("cpu", non_blocking=True),
        lambda td: td.consolidate().to("cpu", non_blocking=True),
        lambda td: td.consolidate(device="cpu", non_blocking=True),
        lambda td: td.select("0").to("cpu", non_blocking=True),
        lambda td: td.float().requires_grad_().to("cpu", non_blocking=True),
        lambda td: TensorDict(td.to_dict(), [10], device="cpu", non_blocking=True),
        lambda td: twenty().zero_().update_(td, non_blocking=True),
    ],
)
def test_what_comes_to_the_host_has_arrived(device, move):
    assert all((leaf == 1).all() for leaf in move(twenty().to(device)).values(True, True))


def test_gradients_cross_with_one_wait(device, counted):
    host = twenty().float().requires_grad_()
    with counted() as events:
        moved = host.to(device)
    assert len(events.waits) == 1
    (moved["0"].sum() * 2).backward()
    assert (host["0"].grad == 2).all()
    assert host["1"].grad is None


def test_a_source_may_change_once_a_blocking_move_has_returned(device):
    host = twenty().pin_memory()
    moved = host.to(device)
    host.zero_()
    assert (moved == 1).all()


def test_the_last_write_to_shared_memory_wins(device):
    shared = torch.zeros(4, device=device)
    td = TensorDict(a=shared, b=shared[2:], c=shared.clone())
    td.update_({"a": shared + 1, "b": shared[2:] + 2, "c": shared + 3})
    assert shared.tolist() == [1, 1, 2, 2]


def test_entries_swap(device):
    td = TensorDict(a=torch.zeros(2), b=torch.ones(2)).to(device)
    td.update_({"a": td["b"], "b": td["a"]})
    assert (td["a"].tolist(), td["b"].tolist()) == ([1, 1], [0, 0])


def test_a_failed_write_from_the_host_changes_nothing(device):
    td = twenty().to(device)
    with pytest.raises(RuntimeError, match="shape"):
        td.update_({"0": torch.zeros(10, 3), "4": torch.zeros(7)}, non_blocking=True)
    assert (td == 1).all()


def test_inference_tensors_move(device):
    with torch.inference_mode():
        td = twenty().to(device).clone()
        td.update_(twenty().zero_())
    assert not td.cpu().any()


def test_a_mode_sees_each_copy_and_its_flag(device):
    flags = []

    class Copies(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten._to_copy.default:
                flags.append(kwargs.get("non_blocking", False))
            return func(*args, **(kwargs or {}))

    host, td = twenty(), twenty().to(device)
    with Copies():
        td.update_(host, non_blocking=True)
        td.to("cpu", non_blocking=True)
    assert flags == [True] * 20 + [False] * 20


def test_two_devices(device, counted):
    other = torch.device("pretend", 1)
    td = TensorDict(a=twenty().to(device), b=twenty().to(other))
    with counted() as events:
        host = td.clone().cpu()
    assert events.counts() == (2, 4)
    assert (host == 1).all()
    assert {leaf.device for leaf in td.to(other).values(True, True)} == {other}
