"""The pretend accelerator has the restrictions that the other tests rely on."""

import ctypes
import os
import signal

import pytest
import torch


def test_the_host_cannot_read_its_memory(device, counted):
    address = torch.ones(4, device=device).data_ptr()
    if (child := os.fork()) == 0:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        ctypes.string_at(address, 4)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (-signal.SIGSEGV, -signal.SIGBUS)


def test_devices_do_not_mix(device, counted):
    ones = torch.ones(2, device=device)
    for other in (torch.ones(2), ones.to("pretend:1")):
        with pytest.raises(RuntimeError, match="same device"):
            ones + other
    assert (ones + torch.tensor(1)).tolist() == [2, 2]


def test_a_copy_to_the_host_arrives_at_the_next_wait(device, counted):
    arriving = torch.ones(2, device=device).to("cpu", non_blocking=True)
    assert arriving.tolist() != [1, 1]
    torch.pretend.synchronize()
    assert arriving.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda x: x.view(2, 2).t()[0], (0, 0)),
        (lambda x: x.exp().add_(1), (0, 2)),
        (lambda x: x.sum().item(), (1, 1)),
        (lambda x: x.cpu().to(x.device), (2, 0)),
        (lambda x: x[x > 0], (1, 2)),
        (lambda x: x[torch.tensor([0])], (1, 1)),
        (lambda x: torch._foreach_neg([x, x, x]), (0, 1)),
        (lambda x: torch._foreach_neg([x, x.view(torch.int32), x]), (0, 3)),
        (lambda x: torch._foreach_neg([x, x[::2]]), (0, 2)),
    ],
)
def test_counts(device, counted, work, expected):
    ones = torch.ones(4, device=device)
    with counted() as events:
        work(ones)
    assert events.counts() == expected
