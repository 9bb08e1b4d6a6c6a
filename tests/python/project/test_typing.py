"""What editors see: the fields of declared classes, and a type and a docstring for each name."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from support.processes import python

pytestmark = pytest.mark.one_route

ROOT = Path(__file__).parents[3]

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
    output = python("-m", "mypy", program, check=False, cwd=ROOT, timeout=900).stdout
    found = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(n), line.split("# ")[1]) for n, line in lines if "# " in line], output


# No line may get an error.
RESULTS = """\
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from typing_extensions import Any, assert_type

import tensorgrove
from tensorgrove import TensorClass, TensorDict
from tensorgrove.envs import DMControlEnv, GymEnv, ParallelEnv, StepCounter, TransformedEnv


class Point(TensorClass):
    x: Tensor


td = TensorDict(x=torch.zeros(4), batch_size=[4])
point = Point(torch.zeros(4), batch_size=[4])
assert_type(td["x"], Any)
assert_type(td["next", "x"], Any)
assert_type(td[0], TensorDict)
assert_type(td[..., :2], TensorDict)
assert_type(td[[0, 1]], TensorDict)
assert_type(td[point.x > 0], TensorDict)
assert_type(td + td, TensorDict)
assert_type(2 * td, TensorDict)
assert_type(td < 1, TensorDict)
assert_type(td.mean(0), TensorDict)
assert_type(td.sum(reduce=True), Tensor)
assert_type(td.size(0), int)
assert_type(next(iter(td)), TensorDict)
assert_type(point[0], Point)
assert_type((point - point).x, Tensor)
assert_type(tensorgrove.stack([point, point]), Point)
assert_type(tensorgrove.cat([td, td]), TensorDict)
assert_type(tensorgrove.load("run"), TensorDict)
assert_type(TensorDict.load_memmap("run"), TensorDict)
assert_type(Point.load("run"), Point)
assert_type(env := GymEnv("CartPole-v1"), GymEnv)
assert_type(env.rollout(3)[0], TensorDict)
assert_type(DMControlEnv("cheetah", "run"), DMControlEnv)
assert_type(ParallelEnv(2, lambda: env), ParallelEnv)
assert_type(TransformedEnv(env, StepCounter()), TransformedEnv)
DataLoader(td, batch_size=2, collate_fn=tensorgrove.collate)
DataLoader(point, batch_size=2, collate_fn=tensorgrove.collate)
"""


@pytest.mark.parametrize("checker", [["mypy"], ["pyright", "--pythonpath", sys.executable]])
def test_results_have_their_class(tmp_path, monkeypatch, checker):
    monkeypatch.setenv("PYRIGHT_PYTHON_IGNORE_WARNINGS", "1")  # or it looks for a newer release
    (program := tmp_path / "program.py").write_text(RESULTS)
    result = python("-m", *checker, program, check=False, cwd=ROOT, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "scripts/reference.py"))


def test_every_public_name_has_a_docstring(reference):
    texts = {}
    for module, entries in reference["catalogue"]().items():
        texts[module.__name__] = module.__doc__
        for entry in entries:
            texts[entry.name] = entry.text
            texts |= {f"{entry.name}.{member.name}": member.text for member in entry.members}
    assert {"TensorCollection.reshape", "EnvBase.step", "GymEnv", "stack"} < texts.keys()
    assert [name for name, text in texts.items() if not text] == []


def test_mypy_sees_every_public_name(reference, tmp_path):
    # That code is for reading the attributes of a generic class, as this does.
    lines = ['# mypy: disable-error-code="misc"']
    for module in reference["public_modules"]():
        lines += [f"from {module.__name__} import {n} as _{len(lines)}_{n}" for n in module.__all__]
    for module, entries in reference["catalogue"]().items():
        lines.append(f"import {module.__name__}")
        for entry in entries:
            lines += [f"{module.__name__}.{entry.name}.{member.name}" for member in entry.members]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    result = python("-m", "mypy", program, check=False, cwd=ROOT, timeout=900)
    assert result.returncode == 0, result.stdout
