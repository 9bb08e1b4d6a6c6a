"""Threads may share containers, with a GIL or without."""

import gc
import os
import sysconfig

import pytest
import torch

from support.concurrency import together
from support.processes import python
from tensorgrove import TensorClass, TensorDict, lazy_stack
from tensorgrove.envs import NativeEnv
from tensorgrove.nn import TensorDictModule

THREADS = 4


def in_threads(work):
    return together(work, THREADS, switch_interval=1e-5)


@pytest.mark.one_route
def test_importing_leaves_the_gil_as_it_was():
    code = "import sys, tensorgrove.envs; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    variables = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    has_gil = not sysconfig.get_config_var("Py_GIL_DISABLED")
    assert python("-c", code, env=variables).stdout.strip() == str(has_gil)


def test_no_entry_is_lost_while_others_add_remove_and_copy():
    td = TensorDict({"nested": {}}, [2])

    def work(number):
        for at in range(600):
            td["nested", f"{number} {at}"] = torch.full((2,), at)
            td[f"text {number}"] = str(at)
            if at % 20:
                del td["nested", f"{number} {at}"]
            assert td.clone()[1][f"text {number}"] == str(at)
            if at % 200 == 0:
                gc.collect(0)

    in_threads(work)
    expected = {f"{number} {at}": [at, at] for number in range(THREADS) for at in range(0, 600, 20)}
    assert {key: value.tolist() for key, value in td["nested"].items()} == expected


class Pair(TensorClass):
    value: torch.Tensor
    inner: TensorDict


def test_all_threads_meet_one_object_for_a_child():
    pairs = Pair(
        torch.arange(2000), TensorDict(a=torch.arange(2000), batch_size=2000), batch_size=2000
    )
    rows = pairs.unbind(0)
    children = in_threads(lambda _: [row.inner for row in rows])
    assert all(len(set(map(id, seen))) == 1 for seen in zip(*children, strict=True))
    assert lazy_stack(children[0])["a"].equal(pairs.value)


def test_each_thread_plays_its_own_environment_with_a_shared_policy():
    policy = TensorDictModule(
        lambda seen: (seen[:, 2:3] > 0) == torch.arange(2), "observation", "action"
    )

    def play(seed):
        env = NativeEnv("CartPole-v1", num_envs=8)
        env.set_seed(seed)
        return env.rollout(100, policy, break_when_any_done=False)["observation"].tolist()

    assert in_threads(play) == [play(seed) for seed in range(THREADS)]
