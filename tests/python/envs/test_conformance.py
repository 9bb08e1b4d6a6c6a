import pytest
import torch

from tensorgrove import TensorDict
from tensorgrove.envs import (
    Bounded,
    Categorical,
    Composite,
    EnvBase,
    GymEnv,
    NativeEnv,
    RewardSum,
    SerialEnv,
    StepCounter,
    TransformedEnv,
    Unbounded,
)
from tensorgrove.envs.testing import check_conformance

ROWS = 3
LIMIT = 8


class Walk(EnvBase):
    """Rows that wander from random starts until a time limit, and have one `fault` at most."""

    def __init__(self, fault=None):
        super().__init__(batch_size=[ROWS])
        self.fault = fault
        self.observation_spec = Composite(position=Unbounded((ROWS, 1)), shape=[ROWS])
        self.action_spec = Bounded(-1, 1, (ROWS, 1))
        flag = Categorical(2, (ROWS, 1), dtype=torch.bool)
        self.full_done_spec = Composite(
            done=flag, terminated=flag.clone(), truncated=flag.clone(), shape=[ROWS]
        )
        self.generator = torch.Generator()
        self.position, self.time = torch.zeros(ROWS, 1), torch.zeros(ROWS, 1)
        self.buffer = torch.zeros(ROWS, 1)

    def observe(self):
        if self.fault == "reuses a buffer":
            return TensorDict(position=self.buffer.copy_(self.position), batch_size=[ROWS])
        if self.fault == "hands out its state":
            return TensorDict(position=self.position, batch_size=[ROWS])
        dtype = torch.float64 if self.fault == "wrong dtype" else torch.float32
        return TensorDict(position=self.position.to(dtype, copy=True), batch_size=[ROWS])

    def _reset(self, tensordict):
        rows = None if tensordict is None else tensordict.get("_reset", None)
        if rows is None or self.fault == "resets every row":
            rows = torch.ones(ROWS, 1, dtype=torch.bool)
        elif self.fault == "resets no row":
            rows = torch.zeros_like(rows)
        starts = torch.rand(ROWS, 1, generator=self.generator)
        self.position = torch.where(rows, starts, self.position)
        self.time = self.time * ~rows
        return self.observe()

    def _step(self, tensordict):
        self.position = self.position + tensordict["action"]
        if self.fault == "shares a generator":
            self.position += torch.rand(ROWS, 1, generator=self.generator)
        self.time += self.fault != "never ends"
        is_late = self.time >= LIMIT
        return self.observe().update(
            {
                "reward": self.position.clone(),
                "terminated": is_late & (self.fault == "terminates at its time limit"),
                "truncated": is_late & (self.fault != "terminates at its time limit"),
                "done": is_late & (self.fault != "forgets done"),
            }
        )

    def _set_seed(self, seed):
        if self.fault != "ignores the seed":
            self.generator.manual_seed(0 if self.fault == "has one seed" else seed)

    def close(self):
        if self.fault == "closes once" and self.is_closed:
            raise OSError("already closed")
        if self.fault != "stays open":
            super().close()


def check_walk(fault, **options):
    check_conformance(lambda: Walk(fault), ends_by="truncated", ends_within=LIMIT, **options)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("wrong dtype", "check_env_specs: entry .*position"),
        ("reuses a buffer", "aliasing: .*position.* changed in a later call"),
        ("hands out its state", "aliasing: writing into earlier outputs changed .*position"),
        ("ignores the seed", "seeding: .*position.* the same seed"),
        ("has one seed", "seeding: different seeds give the same episode"),
        ("resets every row", "partial reset: resetting one row changed .*position"),
        ("shares a generator", "partial reset: .*independent_rows=False"),
        ("resets no row", "partial reset: the row that was reset went on"),
        ("forgets done", "flags: .*done.* is not the union"),
        ("terminates at its time limit", r"flags: an episode ended as \['terminated'\]"),
        ("never ends", "flags: no episode ended within 8 steps"),
        ("stays open", "closing: is_closed is false"),
        ("closes once", "closing: closing twice raised OSError"),
    ],
)
def test_each_fault_is_caught(fault, words):
    with pytest.raises(AssertionError, match=words):
        check_walk(fault)


@pytest.mark.parametrize(
    ("fault", "keyword"),
    [
        ("ignores the seed", "seeds"),
        ("has one seed", "stochastic"),
        ("resets every row", "partial_resets"),
        ("shares a generator", "independent_rows"),
    ],
)
def test_a_keyword_excuses_what_a_simulator_cannot_do(fault, keyword):
    check_walk(fault, **{keyword: False})


@pytest.mark.parametrize(
    ("make_env", "ends_by"),
    [
        (Walk, "truncated"),
        (lambda: GymEnv("CartPole-v1"), "terminated"),
        (lambda: GymEnv("Pendulum-v1", max_episode_steps=3), "truncated"),
        (lambda: GymEnv("CartPole-v1", num_envs=3, vectorization_mode="sync"), "terminated"),
        (lambda: NativeEnv("CartPole-v1"), "terminated"),
        (lambda: NativeEnv("Pendulum-v1", 3, max_episode_steps=4), "truncated"),
        (lambda: SerialEnv(2, lambda: GymEnv("CartPole-v1")), "terminated"),
        (lambda: SerialEnv(1, lambda: NativeEnv("CartPole-v1", 2)), "terminated"),
        (lambda: TransformedEnv(NativeEnv("Pendulum-v1", 2), StepCounter(6)), "truncated"),
        (lambda: TransformedEnv(GymEnv("CartPole-v1"), RewardSum()), "terminated"),
    ],
)
def test_sound_environments_pass(make_env, ends_by):
    check_conformance(make_env, ends_by=ends_by)


def test_a_failure_closes_the_environment_and_leaves_torchs_generator():
    env, state = Walk("ignores the seed"), torch.get_rng_state()
    with pytest.raises(AssertionError):
        check_conformance(lambda: env)
    assert env.is_closed
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="must be a function, got Walk"):
        check_conformance(Walk())
    with pytest.raises(ValueError, match="steps must be at least 1"):
        check_conformance(Walk, steps=0)
    with pytest.raises(ValueError, match="got 'done'"):
        check_conformance(Walk, ends_by="done")
