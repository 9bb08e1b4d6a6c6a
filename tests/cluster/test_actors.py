"""ParallelEnv on a real local Ray, and containers in its object store.

An actor takes seconds to start, so tests share them. The first two tests run before the cluster
starts, and the last shuts it down.
"""

import _thread
import contextlib
import functools
import gc
import importlib
import os
import signal
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import ray
import torch

from support.batches import (
    TRIGGER,
    Member,
    Scribe,
    Trail,
    Witness,
    assert_gone,
    assert_members_get_all_inputs,
    assert_same,
    closed_afterwards,
    in_child,
    pids,
    play,
    wait_until,
)
from support.envs import ints
from support.processes import python
from tensorgrove import NonTensorStack, TensorClass, TensorDict
from tensorgrove.collectors import Collector
from tensorgrove.envs import (
    GymEnv,
    ParallelEnv,
    SerialEnv,
    WorkerError,
    check_env_specs,
)
from tensorgrove.envs._batch._ray_cluster import connected_ray
from tensorgrove.nn import TensorDictModule

# Ray has a copy of its own, which importing it puts on the path.
psutil = importlib.import_module("psutil")

on_ray = functools.partial(ParallelEnv, backend="ray", envs_per_worker=2, shutdown_timeout=120)


def children():
    return set(psutil.Process().children())


def refuse_probe(*_):
    pytest.fail("Ray was about to find its address by way of a public name server")


@pytest.fixture(scope="module", autouse=True)
def settings():
    # The folder holds sockets, whose paths must be short.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_TMPDIR", folder)
        patch.setattr("ray._private.services.node_ip_address_from_perspective", refuse_probe)
        yield


@pytest.fixture(scope="module")
def cluster(settings):
    """The cluster that a ParallelEnv starts. Gives a function that lists its processes."""
    others = children()
    # It must outlive the thread that asks for it.
    with ThreadPoolExecutor(1) as brief:
        brief.submit(connected_ray).result()
    roots = children() - others

    def processes():
        living = [root for root in roots if root.is_running()]
        return [each.pid for root in living for each in (root, *root.children(recursive=True))]

    yield processes
    started = processes()
    # No handle may be left for a later fork to collect.
    gc.collect()
    ray.shutdown()
    assert_gone(started)


@pytest.fixture
def actors(cluster):
    yield from closed_afterwards(on_ray)


@pytest.fixture
def processes():
    yield from closed_afterwards(functools.partial(ParallelEnv, envs_per_worker=2))


def cart_poles(make):
    return make(3, lambda: GymEnv("CartPole-v1", max_episode_steps=15))


@pytest.fixture(scope="module")
def poles(cluster):
    with contextlib.closing(cart_poles(on_ray)) as env:
        yield env


@pytest.fixture(scope="module")
def scribes(cluster):
    makers = [functools.partial(Scribe, name, 2 + at) for at, name in enumerate("abc")]
    with contextlib.closing(on_ray(3, makers)) as env:
        yield env


def speak(td):
    words = NonTensorStack(*[str(int(time)) for time in td["time"]])
    return td.set("action", torch.zeros(len(td), 1)).set("word", words)


def assert_usable(scribes):
    assert scribes.rollout(2, speak)[:, -1]["next", "text"] == ["a01", "b01", "c01"]


def test_the_example():
    example = Path(__file__).parents[2] / "examples/python/ray_dataset.py"
    printed = python(example, timeout=900).stdout
    assert "trajectories: [12, 150]" in printed
    assert "episodes ended: 8" in printed


def test_a_cluster_that_fails_to_start_leaves_nothing_and_joins_no_other(monkeypatch):
    attempts = []

    def fail(node):
        attempts.append(node)
        raise OSError("no raylet")

    others, handler = children(), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("ray._private.node.Node.start_ray_processes", fail)
    with socket.create_server(("127.0.0.1", 0)) as neighbour:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{neighbour.getsockname()[1]}")
        with pytest.raises(OSError, match="no raylet"):
            on_ray(1, Member)
        neighbour.setblocking(False)
        with pytest.raises(BlockingIOError):
            neighbour.accept()
    assert len(attempts) == 3
    assert_gone([child.pid for child in children() - others])
    assert signal.getsignal(signal.SIGTERM) is handler


def test_seeded_results_are_those_of_local_workers(poles):
    def seeded(env):
        torch.manual_seed(env.set_seed(3))
        return env.rollout(40, break_when_any_done=False)

    with contextlib.closing(cart_poles(SerialEnv)) as serial:
        assert poles.specs == serial.specs
        data = seeded(poles)
        assert data["next", "done"].any()
        assert_same(data, seeded(serial))
    check_env_specs(poles, break_when_any_done="both")
    assert poles.gravity == [9.8] * 3


def test_rollouts_on_actors_are_those_of_local_workers(poles, processes):
    def seeded(env, policy):
        env.set_seed(5)
        return env.rollout_in_workers(200, policy)

    def sample(logits):
        return torch.distributions.OneHotCategorical(logits=logits).sample().long()

    layer, local = torch.nn.Linear(4, 2), cart_poles(processes)
    policy = TensorDictModule(lambda seen: sample(layer(seen)), ["observation"], ["action"])
    assert_same(seeded(poles, None), seeded(local, None))
    assert_same(seeded(poles, policy), seeded(local, policy))
    layer.bias.data = torch.tensor([-1e4, 1e4])
    assert seeded(poles, policy)["action"][..., 1].all()


def test_a_collector_runs_its_policy_on_actors(actors):
    policy = TensorDictModule(layer := torch.nn.Linear(3, 1), ["observation"], ["action"])
    env = actors(2, lambda: GymEnv("Pendulum-v1"))
    collector = Collector(env, policy, frames_per_batch=10, policy_in_workers=True)
    for _ in range(2):
        batch = collector.next()
        torch.testing.assert_close(batch["action"], layer(batch["observation"]))
        layer.reset_parameters()
        collector.update_policy_weights_()


def test_the_local_cluster_listens_on_loopback_and_has_no_server_that_reports(cluster, poles):
    hosts, commands = set(), []
    for pid in cluster():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            commands.append(" ".join(process.cmdline()))
            hosts |= {connection.laddr.ip for connection in process.net_connections("tcp")}
    assert hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert any("gcs_server" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ


def test_text_and_partial_resets(scribes):
    texts = [
        ["a0", "a01", "a0", "a01"],
        ["b0", "b01", "b012", "b0"],
        ["c0", "c01", "c012", "c0123"],
    ]
    assert scribes.rollout(4, speak, break_when_any_done=False)["next", "text"] == texts
    assert scribes.rollout_in_workers(4, speak)["next", "text"] == texts
    td = scribes.step_mdp(scribes.step(speak(scribes.reset())))
    td = scribes.reset(td.set("_reset", torch.tensor([[False], [True], [False]])))
    assert (ints(td["time"]), td["text"]) == ([1, 0, 1], ["a0", "b", "c0"])
    scribes.step(speak(td).set("_step", torch.tensor([False, False, True])))
    assert scribes.text == ["a0", "b", "c01"]


def test_members_get_entries_that_no_spec_names(actors):
    assert_members_get_all_inputs(actors(2, Witness))


def test_attributes_methods_and_state_are_forwarded(scribes):
    scribes.reset()
    assert scribes.name == ["a", "b", "c"]
    assert scribes.wind(2, times=3) == [6, 6, 6]
    first, second, third = pids(scribes)
    assert first == second
    assert len({first, third, os.getpid()}) == 3
    assert all(array.flags.writeable for array in scribes.call(np.zeros, 4096))
    scribes.load_state_dict({"weight": torch.ones(2)})
    assert scribes.state_dict()["worker2"]["weight"].tolist() == [1, 1]
    assert not hasattr(scribes, "absent")


def test_arrays_in_trajectories_can_be_written(scribes):
    data = scribes.rollout_in_workers(1, lambda td: speak(td).set_non_tensor("array", np.ones(999)))
    assert data[0, 0]["array"].flags.writeable


def test_an_exception_has_its_worker_and_traceback(scribes):
    td = speak(scribes.reset()).set("word", NonTensorStack("x", "y", 3))
    with pytest.raises(WorkerError, match="worker 1, in environment 2, raised TypeError") as caught:
        scribes.step(td)
    assert "self.text +=" in str(caught.value)
    assert isinstance(caught.value.__cause__, TypeError)
    with pytest.raises(WorkerError, match=r"worker \d raised ZeroDivisionError"):
        scribes.rollout_in_workers(1, lambda td: 1 / 0)
    with pytest.raises(WorkerError, match="cannot pickle"):
        scribes.call(lambda: threading.Lock())
    with pytest.raises(TypeError, match="cannot pickle"):
        scribes.call(print, threading.Lock())
    assert_usable(scribes)


def test_an_interrupted_call_disturbs_no_later_one(scribes, tmp_path):
    allowed = tmp_path / "allowed"

    def dawdle():
        (tmp_path / str(os.getpid())).touch()
        wait_until(allowed.exists)

    def interrupt():
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        _thread.interrupt_main()

    thread = threading.Thread(target=interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        thread.start()
        with pytest.raises(KeyboardInterrupt):
            scribes.call(dawdle)
    finally:
        allowed.touch()
        thread.join()
        signal.signal(signal.SIGINT, previous)
    assert_usable(scribes)


def test_a_forked_child_leaves_the_actors_alone(scribes):
    def use():
        with pytest.raises(RuntimeError, match="forked from"):
            scribes.reset()
        scribes.close()

    gc.collect()
    in_child(use)
    assert_usable(scribes)


def test_a_dead_actor_is_an_error_while_another_is_stuck(actors):
    hooks = [lambda _: threading.Event().wait(), lambda _: os.kill(os.getpid(), signal.SIGKILL)]
    env = actors(2, [functools.partial(Member, hook=hook) for hook in hooks], envs_per_worker=1)
    workers = pids(env)
    with pytest.raises(WorkerError, match="worker 1, which ran environment 1, was lost"):
        play(env, env.reset(), TRIGGER, TRIGGER)
    assert_gone(workers)
    with pytest.raises(RuntimeError, match=r"closed: worker 1.*start\(\)"):
        env.reset()


@pytest.mark.parametrize("ending", ["closed", "collected"])
def test_environments_are_closed_and_actors_freed(cluster, tmp_path, monkeypatch, ending):
    class Tidy(Trail):
        def close(self):
            (tmp_path / str(self.pace)).touch()

    def aliased():
        import tensordict

        return tensordict.TensorDict is TensorDict

    # What `compat.install` leaves for workers. Installing here would change later tests.
    monkeypatch.setenv("TENSORGROVE_ALIAS", "tensordict")
    env = on_ray(2, Tidy, create_env_kwargs=[{"pace": 1}, {"pace": 2}])
    assert env.call(aliased) == [True, True]
    data = env.rollout(2)
    assert [len(data[row, -1]["next", "trail"]) for row in range(2)] == [3, 5]
    workers = pids(env)
    if ending == "closed":
        env.close()
    else:
        del env
        gc.collect()
    assert_gone(workers)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1", "2"]


def test_a_failure_to_start_frees_the_actors(actors, tmp_path):
    def fail():
        (tmp_path / "pid").write_text(str(os.getpid()))
        raise LookupError("no such level")

    with pytest.raises(WorkerError, match="environment 1, raised LookupError: no such level"):
        actors(2, [Member, fail])
    assert_gone([int((tmp_path / "pid").read_text())])


def test_a_cluster_without_room_is_an_error(actors):
    with pytest.raises(TimeoutError, match="worker 0 .*wind_tunnel"):
        actors(1, Member, actor_options={"resources": {"wind_tunnel": 1}}, placement_timeout=0.2)


class Picture(TensorClass):
    pixels: torch.Tensor
    caption: str


def test_containers_are_read_in_the_store_and_written_elsewhere(cluster):
    pixels = torch.randn(4, 1 << 16)
    picture = Picture(pixels, "noise", batch_size=[4])
    for original in (picture, picture.to_tensordict(), picture.to_tensordict().consolidate()):
        reference = ray.put(original)
        writer, reader = ray.get(reference), ray.get(reference)
        assert type(writer) is type(original)
        assert writer.get("pixels").const_data_ptr() == reader.get("pixels").const_data_ptr()
        writer[1:].get("pixels").zero_()
        assert writer.get("pixels").any(1).tolist() == [True, False, False, False]
        assert torch.equal(reader.get("pixels"), pixels)
        assert torch.equal(ray.get(reference).get("pixels"), pixels)


def test_after_a_shutdown_data_lives_on_and_no_cluster_is_started(cluster, scribes):
    td = ray.get(ray.put(TensorDict(x=torch.ones(1 << 18))))
    started = cluster()
    ray.shutdown()
    assert_gone(started)
    with pytest.raises(WorkerError, match="Ray was shut down"):
        scribes.reset()
    assert not ray.is_initialized()
    assert td["x"].sum() == 1 << 18
