"""Type checkers see the fields of declared classes."""

import re
from pathlib import Path

import pytest

from support.processes import python

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[2]

# Each line with a comment must get that error, and no other line any.
PROGRAM = """\
from dataclasses import field

import torch
from torch import Tensor
from typing_extensions import assert_type

from tensorgrove import TensorClass, TypedTensorDict, tensorclass


class Pose(TensorClass):
    xy: Tensor
    label: str = "origin"
    tags: list[str] = field(default_factory=list)


class Fixed(TensorClass, frozen=True, nocast=True):
    n: int


@tensorclass(autocast=True)
class Decorated:
    n: int


class State(TypedTensorDict):
    x: Tensor
    mask: Tensor | None = None


x = torch.zeros(3)
pose = Pose(x, "a", batch_size=[3], device="cpu", names=["row"], lock=True)
assert_type(pose.xy, Tensor)
assert_type(pose.batch_size, torch.Size)
assert_type(pose.clone().label, str)
assert_type(Pose.from_dict({}), Pose)
assert_type(Decorated(1).n, int)
assert_type(State(x=x, batch_size=3).mask, Tensor | None)

pose.lable  # attr-defined
pose.lable = "a"  # attr-defined
pose.label = 1  # assignment
Pose()  # call-arg
Pose(x, label=1)  # arg-type
Fixed(1).n = 2  # misc
Decorated("one")  # arg-type
State(mask=x)  # call-arg
State(x=x).y  # attr-defined
"""


def test_mypy_sees_fields(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    # In the root, to use the project's settings and cache.
    output = python("-m", "mypy", program, check=False, cwd=ROOT).stdout
    found = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(n), line.split("# ")[1]) for n, line in lines if "# " in line], output
