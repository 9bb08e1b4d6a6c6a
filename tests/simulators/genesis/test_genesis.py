import genesis
import pytest
import torch

from tensorgrove.envs.libs.genesis import GenesisEnv, GenesisWrapper
from tensorgrove.envs.testing import check_conformance


@pytest.fixture(scope="module", autouse=True)
def push():
    """Shared, since a scene takes seconds to build. It also initialises Genesis."""
    env = GenesisEnv("FrankaPush-v0", batch_size=[2], from_pixels=True, pixels_res=(64, 48))
    yield env
    env.close()


def falling_box(n_envs=0, camera=False, build=True):
    scene = genesis.Scene(show_viewer=False)
    scene.add_entity(genesis.morphs.Plane())
    box = scene.add_entity(genesis.morphs.Box(size=(0.1, 0.1, 0.1), pos=(0, 0, 0.2)))
    if camera:
        scene.add_camera(res=(16, 16))
    if build:
        scene.build(n_envs=n_envs)
    return scene, box


class Drop(GenesisWrapper):
    def _make_obs(self):
        return self._scene.entities[1].get_pos()

    def _apply_action(self, action):
        self._scene.entities[1].control_dofs_force(action)

    def _compute_reward(self, action):
        return 1.0

    def _compute_terminated(self):
        return self._make_obs()[..., 2] < 0.1


def test_the_example():
    env = GenesisEnv("FrankaPush-v0", device="cpu")
    td = env.rollout(max_steps=50)
    assert td.shape == (50,)
    assert td["next", "reward"].unique().numel() > 40
    env.close()


def test_conformance_of_a_task():
    check_conformance(
        lambda: GenesisEnv("FrankaPush-v0", batch_size=[2], max_steps=6), ends_by="truncated"
    )


def test_conformance_of_a_scene():
    check_conformance(lambda: Drop(falling_box()[0]), stochastic=False, ends_by="terminated")


def test_the_trajectory_is_the_simulators():
    env = GenesisEnv("franka_grab")
    td = env.rollout(10)
    scene = env._scene
    franka, cube = scene.get_entity("franka"), scene.get_entity("cube")
    scene.reset()
    for ours in td.unbind():
        franka.control_dofs_position(ours["action"])
        scene.step()
        torch.testing.assert_close(ours["next", "franka_qpos"], franka.get_dofs_position())
        torch.testing.assert_close(ours["next", "cube_qvel"], cube.get_dofs_velocity())
    env.close()


def test_pushing_the_cube_to_the_goal_pays_and_terminates():
    env = GenesisEnv("FrankaPush-v0", batch_size=[2], frame_skip=2)
    td = env.reset()
    # On the arc that the hand sweeps when the first joint turns. Only the first row does that.
    env._scene.get_entity("cube").set_pos([[0.51, 0.08, 0.025]] * 2, relative=False)
    env._scene.get_entity("goal").set_pos([[0.495, 0.16, 0.0]] * 2, relative=False)
    action = torch.zeros(2, 7)
    action[0, 0] = 0.5
    td = env.rollout(60, actions=[action] * 60, auto_reset=False, tensordict=td)["next"]
    assert td["terminated"][:, -1, 0].tolist() == [True, False]
    pushing, idle = td["reward"][..., 0]
    assert pushing[0] < pushing[-2] < 0
    assert pushing[-1] > 9
    # The last step is cut short by the other row.
    assert idle[:-1].max() - idle[:-1].min() < 0.02
    env.close()


def test_a_seed_places_the_cube_and_the_goal(push):
    def start(seed):
        push.set_seed(seed)
        return push.reset()

    before = torch.get_rng_state()
    first, other = start(0), start(1)
    assert torch.equal(before, torch.get_rng_state())
    push.rollout(3)
    assert (start(0) == first).all()
    for key in ("cube_qpos", "goal_position"):
        assert not torch.equal(first[key], other[key])
        assert not torch.equal(*first[key])


def test_each_row_resets_and_counts_by_itself():
    env = GenesisWrapper(falling_box(2)[0], max_steps=3)
    td = env.reset()
    assert set(td.keys()) == {"box_1_qpos", "box_1_qvel", "done", "terminated", "truncated"}
    for _ in range(2):
        td = env.step_mdp(env.rand_step(td))
    td = env.reset(td.set("_reset", torch.tensor([[True], [False]])))
    td = env.rand_step(td)["next"]
    assert td["truncated"].flatten().tolist() == [False, True]
    assert td["box_1_qvel"][:, 2].tolist() == pytest.approx([-0.0981, -0.2943], abs=1e-3)
    env.close()


def test_hooks_make_a_task_and_frames_are_skipped():
    env = Drop(falling_box()[0], frame_skip=4)
    td = env.rollout(20, lambda td: td.set("action", torch.zeros(6)))["next"]
    # The box falls 10 cm in 14 frames.
    assert td["reward"].flatten().tolist() == [4, 4, 4, 2]
    assert td["terminated"].flatten().tolist() == [False, False, False, True]
    assert td["observation"].shape == (4, 3)
    env.close()


def test_pixels_show_each_row(push):
    pixels = push.rollout(2)["pixels"]
    assert (pixels.shape, pixels.dtype) == ((2, 2, 48, 64, 3), torch.uint8)
    assert not torch.equal(*pixels)


def test_torchs_defaults_are_left_alone():
    assert (torch.get_default_dtype(), torch.get_default_device().type) == (torch.float32, "cpu")


def test_bad_actions(push):
    with pytest.raises(RuntimeError, match="action.*shape"):
        push.step(push.reset().set("action", torch.zeros(2, 9)))
    with pytest.raises(RuntimeError, match="action.*NaN"):
        push.step(push.reset().set("action", torch.full((2, 7), torch.nan)))


def test_bad_arguments(monkeypatch):
    with pytest.raises(ValueError, match="'FrankaPush'.*'FrankaPush-v0'"):
        GenesisEnv("FrankaPush")
    with pytest.raises(ValueError, match="batch_size"):
        GenesisEnv("franka_reach", batch_size=[2, 2])
    with pytest.raises(RuntimeError, match="already runs on cpu"):
        GenesisEnv("franka_reach", device="mps")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError, match="GPU"):
        GenesisEnv("FrankaPush-v0", device="cuda:0")


def test_bad_scenes():
    with pytest.raises(TypeError, match="genesis.Scene"):
        GenesisWrapper("franka_reach")
    with pytest.raises(ValueError, match="not built"):
        GenesisWrapper(falling_box(build=False)[0])
    with pytest.raises(ValueError, match="camera"):
        GenesisWrapper(falling_box()[0], from_pixels=True)
    scene, _ = falling_box(2, camera=True)
    with pytest.raises(ValueError, match="split_envs"):
        GenesisWrapper(scene, from_pixels=True)
    with pytest.raises(ValueError, match="n_envs=2"):
        GenesisWrapper(scene, batch_size=[3])


def test_missing_opengl_is_named(monkeypatch):
    monkeypatch.setenv("PYOPENGL_PLATFORM", "egl")
    monkeypatch.setenv("EGL_DEVICE_ID", "999")
    with pytest.raises(RuntimeError, match="needs OpenGL"):
        GenesisEnv("franka_reach", from_pixels=True)
