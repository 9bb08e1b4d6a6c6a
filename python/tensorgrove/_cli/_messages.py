"""Prints errors and warnings, with the command's options in place of Python's keywords."""

import contextlib
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from typing import Any

_FLAGS = {
    "header=0": "--header",
    "header=None": "--no-header",
    "lines=False": "--no-lines",
    "expand=False": "--no-expand",
    "decimal or thousands": "--decimal or --thousands",
    "another mask_key": "another --mask-key",
    "allow_pickle=False": "--allow-pickle is not given",
}
_KEYWORDS = "allow_pickle|decimal|dtype|encoding|expand|lines|max_episode_steps|nulls|sep|separator"
_KEYWORD = re.compile(
    rf'{"|".join(_FLAGS)}|\b({_KEYWORDS}|skiprows|thousands)=(?:True|"([^"]*)"|(?=[\s,.]|$))'
)


def _option(found: re.Match[str]) -> str:
    if found[0] in _FLAGS:
        return _FLAGS[found[0]]
    name = f"--{found[1].replace('_', '-')}"
    return name if found[2] is None else f"{name} {shlex.quote(found[2])}"


def say(problem: object) -> None:
    text = problem.args[0] if isinstance(problem, KeyError) and problem.args else problem
    print(f"tensorgrove: {_KEYWORD.sub(_option, str(text))}", file=sys.stderr)


def refuse(problem: object) -> int:
    say(problem)
    return 2


@contextlib.contextmanager
def saying_warnings() -> Iterator[None]:
    """Prints each warning once, and without the line of code that gave it."""
    said = set()

    def show(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # they are for programmers
        warnings.showwarning = show
        yield
