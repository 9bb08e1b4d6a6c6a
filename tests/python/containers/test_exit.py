"""A program ends quietly, whatever its daemon threads are doing in the extension."""

import pytest

from support.processes import python

pytestmark = pytest.mark.one_route

PROGRAM = """
import sys, threading, time, torch
from tensorgrove import TensorDict, envs, nn

def wait(result=None):
    time.sleep(0.001)
    return result

class Slow(torch.Tensor):
    # torch's own frames around a __torch_function__ do not survive the exit.
    __torch_function__ = torch._C._disabled_torch_function_impl

    def clone(self):
        return wait(self)

class Late:
    def __del__(self, sleep=time.sleep):
        sleep(0.001)

    def __index__(self):
        return wait(0)

class Last:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)  # Every other thread asks for the GIL meanwhile, and is ended.

def data(rows=2):
    return TensorDict(x=torch.zeros(rows), batch_size=[rows])

native, played = envs.NativeEnv("CartPole-v1", num_envs=256), envs.NativeEnv("CartPole-v1")
changed = envs.TransformedEnv(played, envs.StepCounter())
CALLS = [
    lambda: data().apply(wait),
    lambda: data()[Late()],
    lambda: data().set("late", Late()).del_("late"),
    lambda: data().set("x", torch.zeros(2).as_subclass(Slow)).clone(),
    lambda: data(100_000).clear(),
    lambda: nn.TensorDictModule(wait, ["x"], ["y"])(data()),
    lambda: changed.rollout(5, callback=lambda env, td: wait()),
    lambda: native.rollout(50, break_when_any_done=False),
    lambda: data(1000).save(f"{sys.argv[1]}/saved"),
]

def repeat(call, started):
    while True:
        call()
        started.set()

for call in CALLS:
    threading.Thread(target=repeat, args=[call, started := threading.Event()], daemon=True).start()
    assert started.wait(60)
sys.modules["last"] = Last()
sys.exit(7)
"""


def test_daemon_threads_do_not_crash_the_exit(tmp_path):
    result = python("-c", PROGRAM, tmp_path, check=False)
    assert (result.returncode, result.stderr) == (7, "")
