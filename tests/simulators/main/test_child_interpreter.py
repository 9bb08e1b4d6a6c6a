"""A simulator in an interpreter of its own, shown on the stand-in for Safety-Gymnasium."""

import ast
import copy
import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

from support import stand_ins
from support.batches import assert_gone, is_running
from support.signals import interruptible
from tensorgrove.envs.libs import _subprocess
from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv

TASK = "SafetyPointGoal1-v0"


@pytest.fixture
def python(tmp_path):
    return stand_ins.interpreter(tmp_path)


@pytest.fixture
def env(python):
    env = SafetyGymnasiumEnv(TASK, python=python)
    yield env
    env.close()


def test_the_child_sees_nothing_of_the_parent(python, monkeypatch):
    monkeypatch.setenv("TENSORGROVE_SAFETY_GYMNASIUM_PYTHON", str(python))
    env = SafetyGymnasiumEnv(TASK)
    found = env.surroundings()
    env.close()
    assert found["pid"] != os.getpid()
    assert not {"torch", "tensorgrove"} & set(found["modules"])
    assert not [entry for entry in found["path"] if "libs" in Path(entry).parts]
    assert TASK in SafetyGymnasiumEnv.available_envs


def test_the_parents_python_path_is_withheld(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(stand_ins.FOLDER))
    with pytest.raises(ImportError, match="cannot be imported in .*No module named 'safety_gym"):
        SafetyGymnasiumEnv(TASK, python=sys.executable)


def test_the_childs_code_has_the_syntax_of_python_3_8():
    for path in Path(_subprocess.__file__).parent.glob("*.py"):
        ast.parse(path.read_text(), feature_version=(3, 8))


def test_values_cross_unchanged(env):
    arrays = [
        numpy.arange(6.0).reshape(2, 3).T[::-1],
        numpy.array(True),
        numpy.zeros((0, 3), "int16"),
        numpy.array(["a", "bc"]),
        numpy.array([None, "a"], object),
        numpy.array([(1, 2.5)], [("a", "i4"), ("b", "f4")]),
        numpy.arange(3_000_000, dtype="int32"),
    ]
    for given, back in zip(arrays, env.echo(arrays), strict=True):
        numpy.testing.assert_array_equal(back, given, strict=True)
        assert back.flags.writeable
    assert env.echo({"a": (numpy.float32(0.5), None)}) == {"a": (0.5, None)}
    assert env.echo(torch.ones(2, requires_grad=True)).tolist() == [1, 1]


def test_attributes_are_reached_through_objects_that_stay_there(env):
    assert env.task.hazard.edge == 0.5
    assert not hasattr(env, "nonsense")
    with pytest.raises(TypeError, match="a Line cannot leave"):
        env.itself()
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.deepcopy(env)


def test_prints_are_shown_and_disturb_nothing(python, capfd):
    env = SafetyGymnasiumEnv(TASK, python=python)
    assert env.chatter() == ""
    assert env.rollout(3).shape == (3,)
    env.close()
    assert {"from Python", "from C"} <= set(capfd.readouterr().out.replace(".", "").splitlines())


def test_an_exception_comes_back_with_its_traceback(env):
    with pytest.raises(ValueError, match="on ice") as caught:
        env.slip()
    assert 'raise Slip("on ice")' in str(caught.value.__cause__)
    assert env.echo(1) == 1


@pytest.mark.parametrize(
    ("how", "message"),
    [("exit", "exited with status 3"), ("signal", "Killed"), ("after a fork", "status 3")],
)
def test_a_dead_child_is_an_error(env, how, message):
    with pytest.raises(RuntimeError, match=message):
        env.die(how)
    with pytest.raises(RuntimeError, match="is closed"):
        env.reset()


def test_what_is_no_interpreter_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no Python interpreter at .*absent"):
        SafetyGymnasiumEnv(TASK, python=tmp_path / "absent")
    with pytest.raises(RuntimeError, match="status 1.*Python 3.8 or later, with NumPy"):
        SafetyGymnasiumEnv(TASK, python="false")


def test_an_interrupted_call_leaves_no_stale_answer(env):
    with interruptible(), pytest.raises(KeyboardInterrupt):
        env.interrupt(os.getpid())
    assert env.echo("next") == "next"
    # A terminal sends Ctrl-C to a whole group.
    assert os.getpgid(env.surroundings()["pid"]) != os.getpgid(0)


def test_closing_closes_the_simulator_and_ends_its_processes(python, tmp_path):
    env = SafetyGymnasiumEnv(TASK, python=python, farewell=str(tmp_path / "note"))
    child, game = env.surroundings()["pid"], env.launch_game()
    env.close()
    assert (tmp_path / "note").read_text() == "closed"
    assert not is_running(child)
    assert_gone([game])


def test_a_failed_construction_closes_the_simulator(python, tmp_path):
    with pytest.raises(ValueError, match="frame_skip"):
        SafetyGymnasiumEnv(TASK, python=python, farewell=str(tmp_path / "note"), frame_skip=0)
    assert (tmp_path / "note").read_text() == "closed"


def test_dropping_the_environment_ends_the_child(python):
    child = SafetyGymnasiumEnv(TASK, python=python).surroundings()["pid"]
    gc.collect()
    assert not is_running(child)


def test_a_busy_child_and_its_game_die_with_a_killed_parent_despite_its_fork(python):
    code = f"""if True:
        import os, sys
        from tensorgrove.envs.libs.safety_gymnasium import SafetyGymnasiumEnv
        env = SafetyGymnasiumEnv({TASK!r}, python={str(python)!r})
        print(env.surroundings()["pid"], env.launch_game(), flush=True)
        reader, writer = os.pipe()
        if os.fork() == 0:
            try:
                env.reset()
            except RuntimeError as error:
                print(error, flush=True)
            os.close(writer)
            sys.stdin.read()
            os._exit(0)
        os.close(writer)
        os.read(reader, 1)
        env.hang()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as parent:
        try:
            child, game = map(int, parent.stdout.readline().split())
            assert "is another process's" in parent.stdout.readline()
            assert parent.stdout.readline() == "hanging\n"
        finally:
            parent.kill()
        assert_gone([child, game])
