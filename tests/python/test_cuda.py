import pytest
import torch

from support.containers import assert_holds, numbered, traceable
from tensorgrove.envs import Bounded, Composite, GymEnv, OneHot, check_env_specs
from tensorgrove.nn import TensorDictModule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_containers():
    ids = numbered((4, 2))
    td = traceable(ids).to("cuda")
    order = torch.tensor([3, 0], device="cuda")
    td[order] = traceable(ids[:2])
    ids[order.cpu()] = ids[:2].clone()
    assert td["n", "pair"].device == td.device == torch.device("cuda", 0)
    assert_holds(torch.cat([td[order], td[1:]]).cpu(), torch.cat([ids[order.cpu()], ids[1:]]))


def test_specs():
    spec = Composite(x=Bounded(0, 1, 2), pick=OneHot(3)).to("cuda")
    assert spec.rand()["pick"].is_cuda
    assert spec.is_in(spec.rand((5,)))


def test_rollouts():
    env = GymEnv("Pendulum-v1", device="cuda")
    check_env_specs(env)
    policy = TensorDictModule(torch.nn.Linear(3, 1).cuda(), ["observation"], ["action"])
    assert env.rollout(3, policy)["next", "observation"].is_cuda
    assert (
        GymEnv("Pendulum-v1", device="cpu")
        .rollout(3, policy, auto_cast_to_device=True)["action"]
        .is_cpu
    )
