"""Parts of TorchRL that reach deep into tensordict or the environments. Run in both modes."""

import copy
import functools
import gc
import itertools
import pickle
import weakref

import pytest
import torch
from tensordict import NonTensorData, TensorClass, TensorDict, lazy_stack
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl import collectors, data, envs, modules, objectives
from torchrl.collectors.utils import split_trajectories
from torchrl.envs.model_based import ModelBasedEnvBase

from support.torchrl_programs import cart_pole, pendulum

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def gru():
    return modules.GRUModule(input_size=3, hidden_size=4, in_key="observation", out_key="features")


def test_a_worker_process_fills_a_shared_buffer():
    buffer = data.ReplayBuffer(storage=data.LazyMemmapStorage(100))
    collector = collectors.MultiSyncCollector(
        [envs.EnvCreator(functools.partial(envs.GymEnv, "CartPole-v1"))],
        frames_per_batch=20,
        total_frames=40,
        replay_buffer=buffer,
    )
    try:
        list(collector)
    finally:
        collector.shutdown()
    assert buffer[:]["next", "reward"].flatten().tolist() == [1] * 40


def test_a_creator_describes_its_environments():
    described = envs.EnvCreator(cart_pole).meta_data
    assert described.tensordict["next", "observation"].shape == (4,)


def test_a_flat_checkpoint_of_several_environments_fills_a_new_buffer(tmp_path):
    def new_buffer():
        storage = data.LazyTensorStorage(100, ndim=2)
        return data.ReplayBuffer(storage=storage, checkpointer=data.FlatStorageCheckpointer())

    env = envs.SerialEnv(2, lambda: pendulum(envs.StepCounter(10)))
    saved, loaded = new_buffer(), new_buffer()
    saved.extend(env.rollout(30, break_when_any_done=False))
    saved.dumps(tmp_path)
    loaded.loads(tmp_path)
    for key in ("observation", "action", ("next", "observation")):
        assert torch.equal(loaded[:][key], saved[:][key])


def test_a_recurrent_policy_gets_its_transforms_and_burns_in():
    memory = gru()
    head = TensorDictModule(torch.nn.Linear(4, 1), ["features"], ["action"])
    policy = TensorDictSequential(memory, head)
    with torch.no_grad():
        steps = envs.GymEnv("Pendulum-v1", policy=policy).rollout(6, policy)
    assert steps["is_init"].flatten().tolist() == [True] + [False] * 5
    assert torch.equal(steps["recurrent_state"][1:], steps["next", "recurrent_state"][:-1])
    with modules.set_recurrent_mode(True):
        rest = envs.Compose(envs.BurnInTransform(memory, 2))(steps.unsqueeze(0).clone())
    torch.testing.assert_close(rest["recurrent_state"][0, 0], steps["recurrent_state"][2])


def test_a_transform_skips_steps():
    skip = envs.ConditionalSkip(lambda td: td["step_count"] % 2 == 1)
    inner = pendulum(envs.StepCounter(step_count_key="taken"), skip)
    steps = envs.TransformedEnv(inner, envs.StepCounter(), auto_unwrap=False).rollout(6)
    assert steps["next", "taken"].flatten().tolist() == [1, 1, 2, 2, 3, 3]
    assert torch.equal(steps["next", "observation"][1::2], steps["observation"][1::2])
    assert not steps["next", "reward"][1::2].any()


def test_a_chunk_of_actions_stops_at_the_end_of_the_episode():
    inner = pendulum(envs.StepCounter(2))
    env = envs.TransformedEnv(inner, envs.MultiAction(stack_rewards=False), auto_unwrap=False)
    outcome = env.step(env.reset().set("action", torch.zeros(5, 1)))["next"]
    assert (outcome["step_count"].item(), outcome["done"].item()) == (2, True)


def test_a_transform_trims_each_transition():
    env = pendulum(envs.NextObservationDelta(["observation"]))
    steps = env.rollout(4)
    assert "observation" not in steps["next"]
    moves = steps["next", "delta", "observation"][:-1].float()
    torch.testing.assert_close(steps["observation"].diff(dim=0), moves, atol=1e-2, rtol=0)


def test_a_transform_of_text_gets_the_text():
    length = envs.UnaryTransform(["text"], ["length"], fn=lambda text: torch.tensor(len(text)))
    assert length(TensorDict(text=NonTensorData("four")))["length"] == 4


def test_a_world_model_takes_the_specs_of_an_environment():
    class Dream(ModelBasedEnvBase):
        def _reset(self, tensordict):
            return self.observation_spec.zero()

    model = TensorDictModule(lambda x: (x + 1, x[:1]), ["observation"], ["observation", "reward"])
    dream = Dream(model)
    dream.set_specs_from_env(pendulum())
    assert dream.rollout(3)["next", "observation"].tolist() == [[1] * 3, [2] * 3, [3] * 3]


def test_a_loss_that_lists_its_keys_in_its_class():
    actor = modules.ProbabilisticActor(
        TensorDictModule(torch.nn.Linear(3, 2), ["observation"], ["logits"]),
        in_keys=["logits"],
        distribution_class=modules.OneHotCategorical,
    )
    values = TensorDictModule(torch.nn.Linear(3, 2), ["observation"], ["state_action_value"])
    critic = modules.ValueOperator(torch.nn.Linear(3, 1))
    loss = objectives.DiscreteIQLLoss(actor, values, critic, action_space="one-hot")
    assert loss.out_keys == ["loss_actor", "loss_qvalue", "loss_value", "entropy"]
    assert actor.device == values.device == torch.device("cpu")


def test_a_forest_merges_rollouts_that_share_a_start():
    def path(*states):
        return lazy_stack(
            [
                TensorDict(
                    observation=torch.tensor([here]),
                    action=torch.tensor([there]),
                    next={"observation": torch.tensor([there]), "done": torch.tensor([False])},
                ).set(("next", "reward"), torch.zeros(1))
                for here, there in itertools.pairwise(states)
            ]
        )

    forest = data.MCTSForest()
    for rollout in (path(0, 1, 2), path(0, 1, 3), path(0, 1, 3)):
        forest.extend(rollout)
    tree = forest.get_tree(path(0, 1)[0])
    assert (len(forest), tree.num_children) == (6, 2)
    assert torch.equal(tree.subtree[0].parent.node_observation, tree.node_observation)


class Point(TensorClass):
    x: torch.Tensor


def test_the_plain_alias_of_a_tensorclass_lives_as_long_as_it():
    point = Point(x=torch.zeros(2))
    alias = weakref.ref(point._tensordict)
    assert alias() is point._tensordict
    for twin in (copy.copy(point), pickle.loads(pickle.dumps(point))):
        twin._tensordict["x"] = torch.ones(2)
        assert (twin.x.tolist(), point.x.tolist()) == ([1, 1], [0, 0])
    del point, twin
    gc.collect()
    assert alias() is None


def test_episodes_split_into_nested_tensors():
    ids = {"traj_ids": torch.tensor([0, 0, 1, 1, 1])}
    steps = TensorDict(x=torch.arange(5.0), collector=ids, batch_size=[5])
    episodes = split_trajectories(steps, as_nested=True)
    assert [row.tolist() for row in episodes["x"].unbind()] == [[0, 1], [2, 3, 4]]
    assert episodes[1]["collector", "traj_ids"].tolist() == [1, 1, 1]
