"""A group that cannot send from the CPU, as NCCL cannot, sends from the device of the leaves."""

import pytest
import torch

from tensorgrove import TensorDict, TensorDictParams, lazy_stack


class Sent(Exception):
    pass


class Group:
    """Stands for a process group of two, as far as the first message."""

    def __init__(self, bound_device_id=None):
        self.bound_device_id = bound_device_id

    def name(self):
        return "nccl"

    def rank(self):
        return 0

    def size(self):
        return 2

    def send(self, tensors, peer, tag):
        raise Sent(str(tensors[0].device))

    recv = send


@pytest.fixture(autouse=True)
def _first_message(counted, monkeypatch):
    def all_gather(outputs, tensor, group, async_op):
        group.send([tensor], 1, 0)

    monkeypatch.setattr(torch.distributed, "all_gather", all_gather)
    monkeypatch.setattr(torch.distributed, "get_group_rank", lambda group, rank: rank)


CALLS = [
    lambda td, group: td.send(1, group=group),
    lambda td, group: td.recv(1, group=group),
    lambda td, group: td.init_remote(1, group=group),
    lambda td, group: td.broadcast(0, group=group),
    lambda td, group: td.scatter(1, group=group),
    lambda td, group: td.all_gather(group=group),
    lambda td, group: td.all_reduce(group=group),
    lambda td, group: td.gather_and_stack(1, group=group),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", [TensorDict, TensorDictParams, lambda td: lazy_stack([td, td])])
def test_the_leaves_decide(call, kind):
    td = kind(TensorDict(n={"a": torch.ones(2, device="pretend:1")}))
    with pytest.raises(Sent, match="pretend:1"):
        call(td, Group())


@pytest.mark.parametrize(("bound", "expected"), [(None, "pretend:0"), ("pretend:1", "pretend:1")])
def test_else_the_groups_device_or_the_current_one(bound, expected):
    with pytest.raises(Sent, match=expected):
        TensorDict(a=torch.ones(2), note="text").send(1, group=Group(bound))


def test_a_receiver_with_no_leaves_names_its_device():
    with pytest.raises(Sent, match="pretend:1"):
        TensorDict.from_remote_init(1, Group(), device="pretend:1")
