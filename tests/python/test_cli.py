import io
import subprocess
import sys

import pytest

import tensorgrove
from tensorgrove import NonTensorData, TensorDict
from tensorgrove._cli import main
from tensorgrove.envs import get_available_libraries


def table(capsys, *arguments):
    assert main(["rollout", "CartPole-v1", "--steps", "50", *arguments]) == 0
    output = capsys.readouterr()
    assert output.err == ""
    *rows, summary = output.out.splitlines()
    assert summary.startswith("50 steps of CartPole-v1")
    assert summary.endswith("steps per second")
    return rows


def test_a_seed_fixes_the_table(capsys):
    assert (
        table(capsys, "--seed", "1") == table(capsys, "--seed", "1") != table(capsys, "--seed", "2")
    )
    assert "observation[0]" in table(capsys)[0]


def test_a_terminal_gets_a_progress_bar(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    assert main(["rollout", "CartPole-v1", "--steps", "50"]) == 0
    assert "0/50" in sys.stderr.getvalue()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rollout", "CartPol-v1"], "Did you mean: `CartPole`"),
        (["rollout", "no_such_module:Env-v0"], "no_such_module"),
        (["run", "absent.py"], "no such file: absent.py"),
        (["rollout", "CartPole-v1", "--out", "run.xls"], "run.xls has an unknown suffix"),
        (["inspect", "absent.tdz"], "absent.tdz"),
        (["convert", "absent.csv", "absent.tdz"], "absent.csv"),
    ],
)
def test_problems_get_one_line(capsys, arguments, words):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


@pytest.mark.parametrize("option", [("--steps", "0"), ("--steps", "many"), ("--seed", "-1")])
def test_bad_numbers_are_refused(capsys, option):
    with pytest.raises(SystemExit):
        main(["rollout", "CartPole-v1", *option])
    assert f"argument {option[0]}" in capsys.readouterr().err


def statuses(capsys):
    assert main(["envs"]) == 0
    _, *lines = capsys.readouterr().out.splitlines()
    return {line.split("  ")[0]: line.split("  ")[-1].strip() for line in lines}


def test_envs_lists_every_simulator_and_how_to_get_a_missing_one(capsys, monkeypatch):
    for module in ("pyspiel", "isaaclab"):
        monkeypatch.setitem(sys.modules, module, None)
    found = statuses(capsys)
    assert len({title.partition(":")[0] for title in found}) == 14
    assert found["Gymnasium"] == "installed"
    assert found["OpenSpiel"] == 'missing: pip install "tensorgrove[open-spiel]"'
    assert found["IsaacLab"] == 'missing: pip install "tensorgrove[isaaclab]" on Python 3.12'
    assert get_available_libraries()["open_spiel"] is False


def test_a_simulator_may_be_in_another_interpreter(capsys, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "smacv2", None)
    monkeypatch.setenv("TENSORGROVE_SMACV2_PYTHON", str(tmp_path / "absent"))
    assert statuses(capsys)["SMACv2"].endswith("and set TENSORGROVE_SMACV2_PYTHON")
    assert get_available_libraries()["smacv2"] is False
    monkeypatch.setenv("TENSORGROVE_SMACV2_PYTHON", sys.executable)
    assert statuses(capsys)["SMACv2"] == f"runs in {sys.executable}"
    assert get_available_libraries()["smacv2"] is True


@pytest.mark.one_route
def test_envs_imports_no_simulator():
    program = """
import sys
import tensorgrove
from tensorgrove import NonTensorData, TensorDict
from tensorgrove._cli import main
from tensorgrove.envs._libraries import LIBRARIES
main(["envs"])
assert not {library.module or library.key for library in LIBRARIES} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.one_route
@pytest.mark.parametrize(
    "suffix",
    [
        "",
        ".tdz",
        ".consolidated",
        ".safetensors",
        ".h5",
        ".zarr",
        ".parquet",
        ".csv",
        ".json",
        ".jsonl",
    ],
)
def test_a_rollout_goes_through_each_format(tmp_path, capsys, suffix):
    first, other, back = (str(tmp_path / n) for n in ("first.tdz", f"run{suffix}", "back.tdz"))
    for out in (first, other):
        assert main(["rollout", "CartPole-v1", "--steps", "9", "--seed", "0", "--out", out]) == 0
    assert main(["convert", other, back]) == 0
    expected, found = tensorgrove.load(first), tensorgrove.load(back)
    assert set(found.keys(True, True)) == set(expected.keys(True, True))
    for key, leaf in expected.items(True, True):
        assert found[key].to(leaf).view_as(leaf).equal(leaf)
        if suffix not in (".csv", ".json", ".jsonl"):
            assert (found[key].dtype, found[key].shape) == (leaf.dtype, leaf.shape)
    capsys.readouterr()
    assert main(["inspect", other]) == 0
    assert "batch_size=[9]" in capsys.readouterr().out


def test_inspecting_values_and_pickles(tmp_path, capsys):
    TensorDict(x=[1.0, 123.5], odd=NonTensorData({1})).save(tmp_path)
    assert main(["inspect", str(tmp_path)]) == 2
    assert "pickle" in capsys.readouterr().err
    assert main(["inspect", str(tmp_path), "--allow-pickle", "--stats"]) == 0
    assert "123.5" in capsys.readouterr().out
