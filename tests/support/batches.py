"""Members for batches, and ways to watch the processes that hold them."""

import contextlib
import functools
import multiprocessing
import os
import time
from pathlib import Path

import torch

from support.envs import Clocks
from tensorgrove import TensorDict
from tensorgrove.envs import (
    Bounded,
    Categorical,
    Composite,
    EnvBase,
    NonTensor,
    ParallelEnv,
    SerialEnv,
    Unbounded,
)

FORK = multiprocessing.get_context("fork")
forked = functools.partial(ParallelEnv, mp_start_method="fork")
KINDS = {
    "serial": SerialEnv,
    "parallel": forked,
    "packed": functools.partial(forked, envs_per_worker=2),
}
# An action that is out of bounds, so never drawn at random.
TRIGGER = 2.0
# Seconds. Only a test that fails waits so long.
PATIENCE = 120


class Member(Clocks):
    """Clocks with methods to forward. The action TRIGGER passes its outcome to `hook`."""

    def __init__(self, lengths=99, hook=None, **options):
        super().__init__(lengths, **options)
        self.hook = hook
        self.register_buffer("weight", torch.zeros(2))

    def _step(self, tensordict):
        outcome = super()._step(tensordict)
        if self.hook and (tensordict["action"] == TRIGGER).any():
            self.hook(outcome)
        return outcome

    def call(self, function, *args, **kwargs):
        return function(*args, **kwargs)

    def wind(self, by, *, times=1):
        self.time += by * times
        return int(self.time)


class Team(EnvBase):
    """Agent `i` has flags of its own, and ends after `lengths[i]` steps."""

    def __init__(self, lengths):
        super().__init__()
        self.lengths = torch.tensor(lengths).unsqueeze(-1)
        self.time = torch.zeros(self.lengths.shape)
        shape = self.time.shape

        def each(**specs):
            return Composite(agents=Composite(**specs, shape=shape[:1]))

        self.observation_spec = each(time=Unbounded(shape))
        self.full_action_spec = each(action=Bounded(-1, 1, shape))
        self.full_reward_spec = each(reward=Unbounded(shape))
        self.full_done_spec = each(done=Categorical(2, shape, dtype=torch.bool))

    def _agents(self, **values):
        return TensorDict(agents=TensorDict({"time": self.time.clone(), **values}, len(self.time)))

    def _reset(self, tensordict):
        mask = None if tensordict is None else tensordict.get(("agents", "_reset"), None)
        self.time.zero_() if mask is None else self.time.masked_fill_(mask, 0)
        return self._agents()

    def _step(self, tensordict):
        self.time += 1
        return self._agents(reward=tensordict["agents", "action"], done=self.time >= self.lengths)

    def _set_seed(self, seed):
        pass


class Scribe(Member):
    """Starts with its name as text, and appends the word that comes with each action."""

    def __init__(self, name, lengths=99):
        super().__init__(lengths)
        self.name = name
        self.observation_spec["text"] = NonTensor(shape=(), example_data="")
        self.state_spec["word"] = NonTensor(shape=(), example_data="")

    def _reset(self, tensordict):
        self.text = self.name
        return super()._reset(tensordict).set_non_tensor("text", self.text)

    def _step(self, tensordict):
        self.text += tensordict["word"]
        return super()._step(tensordict).set_non_tensor("text", self.text)


class Trail(Member):
    """Observes a vector that grows by `pace` each step."""

    def __init__(self, pace, lengths=99):
        super().__init__(lengths)
        self.pace = pace
        self.observation_spec["trail"] = Unbounded((-1,))

    def _with_trail(self, outcome):
        return outcome.set("trail", torch.arange(1.0 + self.pace * int(self.time)))

    def _reset(self, tensordict):
        return self._with_trail(super()._reset(tensordict))

    def _step(self, tensordict):
        return self._with_trail(super()._step(tensordict))


def members(*lengths, kind=Member):
    """The first two arguments of a batch with one member for each length."""
    return len(lengths), [functools.partial(kind, length) for length in lengths]


def play(env, td, *actions):
    """One step, with one number for each member as its action."""
    return env.step(td.copy().set("action", torch.tensor(actions).float().unsqueeze(-1)))


def closed_afterwards(make):
    """The body of a fixture that gives `make`, and closes all it made."""
    with contextlib.ExitStack() as stack:

        def tracked(*args, **kwargs):
            env = make(*args, **kwargs)
            stack.callback(env.close, raise_if_closed=False)
            return env

        yield tracked


def assert_same(first, second):
    assert first.batch_size == second.batch_size
    torch.testing.assert_close(first.to_dict(), second.to_dict(), rtol=0, atol=0)


def in_child(function):
    """Runs `function` in a forked process, which may change itself as it likes."""

    def main():
        torch.set_num_threads(1)
        function()

    child = FORK.Process(target=main)
    child.start()
    child.join(PATIENCE)
    child.kill()
    child.join()
    assert child.exitcode == 0, "the child failed or hung: see its standard error"


def pids(env):
    return env.call(os.getpid)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {PATIENCE} seconds"
        time.sleep(0.01)


def assert_gone(workers):
    wait_until(lambda: not any(map(is_running, workers)))


class Witness(Member):
    """Keeps its latest input."""

    def _step(self, tensordict):
        self.inputs = [tensordict.to_dict(), tensordict["plan", "steps"].batch_size]
        return super()._step(tensordict)


def assert_members_get_all_inputs(env):
    """For a batch of two `Witness`es, with entries of every kind that no spec names."""
    extras = TensorDict(
        log_prob=torch.tensor([1.0, 2.0], requires_grad=True) * 2,
        plan={
            "steps": TensorDict(x=torch.arange(12).view(3, 2, 2).transpose(0, 1), batch_size=[2, 3])
        },
        large=torch.rand(2, 20_000),
        nothing=torch.zeros(2, 0),
        unsigned=torch.tensor([1, 65535], dtype=torch.uint16),
        next={"memory": torch.ones(2, 4, requires_grad=True) * 3},
        note=["left", "right"],
        batch_size=[2],
    )
    outcome = play(env, env.reset().update(extras), 0, 0)
    assert outcome["next", "memory"].requires_grad
    for row, (seen, steps) in zip(extras.unbind(0), env.inputs, strict=True):
        assert (seen["note"], steps) == (row["note"], (3,))
        for key, value in row.items(True, True):
            got = TensorDict(seen)[key]
            assert (got.dtype, got.shape, got.tolist()) == (
                value.dtype,
                value.shape,
                value.tolist(),
            )
    play(env, env.reset().update(extras.select("plan")), 0, 0)
    assert [set(seen) & set(extras.keys()) for seen, _ in env.inputs] == [{"plan"}] * 2
