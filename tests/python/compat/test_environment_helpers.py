"""TorchRL's private helpers for subclasses of EnvBase, which only the alias has."""

import pytest

from support.processes import run_code
from tensorgrove.envs import GymEnv

pytestmark = pytest.mark.one_route


def test_they_are_absent_without_the_alias():
    assert not hasattr(GymEnv("Pendulum-v1"), "_step_proc_data")


def test_a_subclass_can_build_its_own_loop_from_them():
    run_code("""
        import pytest, torch, tensorgrove.compat

        tensorgrove.compat.install()
        from tensordict import TensorDict
        from torchrl.envs import Composite, EnvBase, Unbounded

        class Plain(EnvBase):
            def __init__(self):
                super().__init__(batch_size=[2])
                self.observation_spec = Composite(x=Unbounded((2, 1)), shape=[2])
                self.action_spec = Unbounded((2, 1))

            def _reset(self, td):
                return TensorDict(x=torch.tensor([[0.0], [1.0]]), batch_size=2)

            def _step(self, td):
                x = td["x"] + 1
                return TensorDict(x=x, reward=x[:, 0], terminated=x[:, 0] > 2, batch_size=2)

            def _set_seed(self, seed):
                pass

        class Own(Plain):
            def reset(self, td=None, **options):
                return self._reset_proc_data(td, self._reset(td))

            def step(self, td):
                self._assert_tensordict_shape(td)
                return td.set("next", self._step_proc_data(self._step(td)))

            def step_mdp(self, td):
                return self._step_mdp(td)

        def play(env):
            return env.rollout(7, actions=torch.ones(7, 2, 1), break_when_any_done=False)

        env = Own()
        torch.testing.assert_close(play(env).to_dict(), play(Plain()).to_dict())
        skipped = env._skip_tensordict(play(env)[:, 1])
        assert (skipped["x"].tolist(), skipped["reward"].tolist()) == ([[1], [2]], [[0], [0]])
        with pytest.raises(RuntimeError, match="batch size"):
            env.step(TensorDict())
        with pytest.raises(TypeError, match="_step_proc_data"):
            env._step_proc_data = None
        with pytest.raises(TypeError, match="_step_proc_data"):
            type("Other", (Plain,), {"_step_proc_data": None})()
    """)
