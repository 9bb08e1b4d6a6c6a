import contextlib
import html
import os
import sys
from pathlib import Path

import gymnasium
import numpy
import pandas
import pytest

import tensorgrove
from support.processes import run_code
from support.terminal import Terminal
from support.videos import read_video
from tensorgrove import NonTensorData, TensorDict
from tensorgrove._cli import _report, main
from tensorgrove.envs import GymEnv, get_available_libraries

pytestmark = pytest.mark.one_route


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


def test_a_narrow_terminal_shows_the_action_and_the_reward():
    rollout = GymEnv("CartPole-v1").rollout(5)
    with pandas.option_context("display.max_columns", 4):
        heading = _report.steps_table(rollout).splitlines()[0]
    assert heading.split()[1:] == ["observation[1]", "...", "action[1]", "next.reward"]


@pytest.mark.parametrize("buffering", [1, -1])
@pytest.mark.parametrize("command", ["rollout CartPole-v1 --steps 5", "inspect a.csv", "envs"])
def test_a_reader_that_stops_early_is_no_error(capsys, monkeypatch, tmp_path, command, buffering):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("a\n1\n")
    reader, writer = os.pipe()
    os.close(reader)
    # Closing it flushes, as Python's exit does.
    with open(writer, "w", buffering) as output, contextlib.redirect_stdout(output):
        assert main(command.split()) == 141
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_progress_bar(monkeypatch):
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
        (["rollout", "CartPole-v1", "--plot", "run.bmp"], "run.bmp has an unknown suffix"),
        (["rollout", "CartPole-v1", "--video", "run.avi"], "run.avi has an unknown suffix"),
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


class Countdown(gymnasium.Env):
    """Step `n` of an episode earns `n` and shows as the grey `60 * n`. The third is the last."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, render_mode=None, sees=False, failure=None):
        self.render_mode, self.sees, self.failure = render_mode, sees, failure
        shape = (15, 21, 3) if sees else (1,)
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, numpy.uint8)

    def observe(self):
        return numpy.full(self.observation_space.shape, 60 * self.time, numpy.uint8)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        if self.failure and self.time == 3:
            raise self.failure("the simulator broke")
        return self.observe(), float(self.time), self.time == 3, False, {}

    def render(self):
        return numpy.full((15, 21, 3), 60 * self.time, numpy.uint8)


@pytest.fixture
def countdown(monkeypatch, tmp_path):
    """Runs the command on a Countdown with the given settings, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, steps=7, limit=None, **settings):
        spec = gymnasium.envs.registration.EnvSpec(
            "Countdown-v0", Countdown, max_episode_steps=limit, kwargs=settings
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return main(["rollout", spec.id, "--steps", str(steps), "--seed", "0", *arguments])

    return run


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "1 3 6 terminated|2 3 6 terminated|3 1 1 unfinished|mean 3.0 6 of 2 finished"),
        ({"steps": 4, "limit": 2}, "1 2 3 truncated|2 2 3 truncated|mean 2.0 3 of 2 finished"),
        ({"steps": 1}, "1 1 1 unfinished"),
    ],
)
def test_each_episode_is_summed_up(countdown, capsys, settings, expected):
    assert countdown("--plot", "run.png", **settings) == 0
    _, *lines = capsys.readouterr().out.split("\n\n")[-2].splitlines()
    assert "|".join(" ".join(line.split()) for line in lines) == expected
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


def test_the_summary_lines_up():
    episodes = [_report.Episode(numpy.array([[total]]), "truncated") for total in (1, -1.23456e-05)]
    _, *lines = _report.summary(episodes).splitlines()
    assert lines[:2] == [
        "      1      1             1  truncated",
        "      2      1  -1.23456e-05  truncated",
    ]


def test_an_image_is_named_and_not_printed():
    step = TensorDict(pixels=numpy.zeros((2, 40, 40)), reward=[1, 2], batch_size=[2])
    *table, note = _report.steps_table(step.clone().set("next", step)).splitlines()
    assert table[0].split() == ["reward", "next.reward"]
    assert note == "Too wide to show: pixels, next.pixels"


@pytest.mark.parametrize("name", ["run.mp4", "take:1.WEBM", "-run.gif"])
def test_a_video_has_each_reset_and_step(countdown, name):
    assert countdown(f"--video={name}") == 0
    greys, times = read_video(name)
    assert [round(grey / 60) for grey in greys] == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]
    assert times[-1] == pytest.approx(0.9)


@pytest.mark.parametrize("sees", [False, True])
def test_filming_leaves_the_data_as_it_is(countdown, sees):
    assert countdown("--out", "plain", sees=sees) == 0
    assert countdown("--out", "plain.tdz", sees=sees) == 0
    assert countdown("--out", "plain", "--video", "plain/run.mp4", sees=sees) == 0
    filmed, plain = tensorgrove.load("plain"), tensorgrove.load("plain.tdz")
    assert ("pixels" in filmed) == sees
    tensorgrove.assert_close(filmed, plain)
    assert Path("plain/run.mp4").stat().st_size


@pytest.mark.parametrize(
    ("settings", "out", "status"),
    [
        ({"failure": RuntimeError}, "run.csv", 2),
        ({"failure": KeyboardInterrupt}, "run.csv", 130),
        ({}, "run.png/run.csv", 2),
    ],
)
def test_a_failure_changes_no_file(countdown, tmp_path, settings, out, status):
    before = {tmp_path / name: name for name in ("run.csv", "run.png", "run.mp4")}
    for path, text in before.items():
        path.write_text(text)
    assert countdown("--out", out, "--plot", "run.png", "--video", "run.mp4", **settings) == status
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


def test_a_title_is_not_taken_for_a_formula(tmp_path):
    title = r"costs $\nonsense$ <b>"
    _report.plot([_report.Episode(numpy.ones((2, 3)), "truncated")], title, tmp_path / "a", ".svg")
    assert html.escape(title) in (tmp_path / "a").read_text()


@pytest.mark.parametrize(
    ("module", "option", "name"), [("av", "video", "a.mp4"), ("matplotlib", "plot", "a.png")]
)
def test_a_missing_package_names_its_extra(countdown, monkeypatch, capsys, module, option, name):
    monkeypatch.setitem(sys.modules, module, None)
    assert countdown(f"--{option}", name) == 2
    assert f"tensorgrove[{option}]" in capsys.readouterr().err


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


def test_envs_imports_no_simulator():
    program = """
import sys
from tensorgrove._cli import main
from tensorgrove.envs._libraries import LIBRARIES
main(["envs"])
assert not {library.module or library.key for library in LIBRARIES} & set(sys.modules)
"""
    run_code(program)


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


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "town\nPlzeň\n"), ("a.jsonl", '{"town": "Plzeň"}\n')]
)
def test_text_that_is_not_unicode_needs_its_encoding(tmp_path, capsys, name, text):
    source, target = str(tmp_path / name), str(tmp_path / "b.tdz")
    Path(source).write_bytes(text.encode("cp1250"))
    for arguments, words in (
        (["inspect", source], "--encoding"),
        (["convert", source, target], "--encoding"),
        (["convert", source, target, "--encoding", "klingon"], "klingon"),
        (["inspect", target, "--encoding", "cp1250"], "CSV and JSON"),
    ):
        assert main(arguments) == 2
        assert words in capsys.readouterr().err
    assert main(["inspect", source, "--encoding", "cp1250"]) == 0
    assert main(["convert", source, target, "--encoding", "cp1250"]) == 0
    assert tensorgrove.load(target)[0]["town"] == "Plzeň"


def test_a_flipped_bit_in_an_archive_is_found(tmp_path, capsys):
    source, target, values = tmp_path / "a.tdz", tmp_path / "b", numpy.arange(100.0)
    TensorDict(weight=values).save(source)
    assert main(["inspect", str(source), "--verify"]) == 0
    assert "checksums match" in capsys.readouterr().out
    data = bytearray(source.read_bytes())
    data[data.index(values.tobytes()) + 80] ^= 1
    source.write_bytes(data)
    for arguments in (["inspect", source, "--verify"], ["convert", source, target]):
        assert main(list(map(str, arguments))) == 2
        error = capsys.readouterr().err
        assert all(word in error for word in ("a.tdz", "weight"))
    assert not target.exists()
    TensorDict(weight=values).save(target)
    assert main(["inspect", str(target), "--verify"]) == 2
    assert "for .tdz archives" in capsys.readouterr().err


def test_pickles_in_hdf5_are_read_when_allowed(tmp_path):
    source, target = str(tmp_path / "a.h5"), str(tmp_path / "b.tdz")
    TensorDict(odd=NonTensorData({1, 2})).to_h5(source).close()
    assert main(["convert", source, target]) == 2
    assert main(["convert", source, target, "--allow-pickle"]) == 0
