import io
import sys

import pytest

from tensorgrove._cli import main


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
