"""Modules of tensordicts as exported programs and as ONNX files."""

import io

import pytest
import torch
from torch import nn

from support.compiling import summary
from tensorgrove import TensorClass, TensorDict, TensorDictParams
from tensorgrove.nn import (
    InteractionType,
    NormalParamExtractor,
    ProbabilisticTensorDictModule,
    ProbabilisticTensorDictSequential,
    TensorDictModule,
    TensorDictSequential,
    set_interaction_type,
)

pytestmark = pytest.mark.one_route
strictness = pytest.mark.parametrize("strict", [False, True])
ROWS = {0: torch.export.Dim("rows", min=3)}
# An older torch takes no dynamic shapes for the arguments in **kwargs.
KEYWORD_SHAPES, KEYWORD_ROWS = (
    ({"kwargs": {"x": ROWS, "y": ROWS}}, 9) if torch.__version__ >= "2.14" else (None, 5)
)


def network():
    return TensorDictSequential(
        TensorDictModule(nn.Linear(3, 4), "x", ("hidden", "state")),
        TensorDictModule(lambda state, y: state.tanh() * y, [("hidden", "state"), "y"], "gated"),
        TensorDictModule(NormalParamExtractor(), "gated", ["loc", "scale"]),
    )


def policy():
    sampler = ProbabilisticTensorDictModule(
        ["loc", "scale"], ["action"], distribution_class=torch.distributions.Normal
    )
    return ProbabilisticTensorDictSequential(*network(), sampler).select_out_keys("action")


def tensors(rows=5):
    return {"x": torch.randn(rows, 3), "y": torch.randn(rows, 1)}


def reloaded(program):
    program.example_inputs = None
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file)


@strictness
def test_tensors_by_keyword_go_in_and_a_tuple_comes_out(strict):
    model = network().select_out_keys("loc", "scale")
    program = torch.export.export(
        model, (), tensors(), dynamic_shapes=KEYWORD_SHAPES, strict=strict
    )
    given = tensors(KEYWORD_ROWS)
    for each in (program, reloaded(program)):
        # torch's own check of shapes fails on any `forward` with **kwargs.
        assert summary(each.module(check_guards=False)(**given)) == summary(model(**given))


@strictness
def test_a_tensordict_goes_in_and_comes_out(strict):
    model = network()
    program = torch.export.export(model, (TensorDict(tensors(), [5]),), strict=strict)
    td = TensorDict(tensors(), [5])
    assert summary(program.module()(td.copy())) == summary(model(td))


@strictness
def test_a_policy_is_exported_with_its_interaction_type(strict, monkeypatch):
    # Compiling anything turns this off for good.
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", not strict)
    model, given = policy(), tensors()
    with set_interaction_type(InteractionType.MEAN):
        program = torch.export.export(model, (), tensors(), strict=strict)
        expected = model(**given)
    assert summary(program.module()(**given)) == summary(expected)


class Point(TensorClass):
    x: torch.Tensor
    y: torch.Tensor


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.shifts = TensorDictParams(TensorDict(x=torch.randn(3), y=torch.randn(1)))

    def forward(self, point):
        moved = point.replace(x=point.x + self.shifts["x"], y=point.y * self.shifts["y"])
        return torch.cat([moved[1:], moved.flip(0)]).abs()


@strictness
def test_a_tensorclass_and_parameters_as_data_are_exported(strict):
    model = Shift()
    example, point = (Point(**tensors(rows), batch_size=[rows]) for rows in (5, 8))
    program = torch.export.export(model, (example,), dynamic_shapes=([ROWS, ROWS],), strict=strict)
    assert summary(program.module()(point)) == summary(model(point))


def run_onnx(path, given):
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    outputs = session.run(None, dict(zip(names, [x.numpy() for x in given], strict=True)))
    return [torch.from_numpy(output) for output in outputs]


def test_onnxruntime_runs_a_policy_on_any_number_of_rows(tmp_path):
    model, given, path = policy().eval(), tensors(KEYWORD_ROWS), tmp_path / "policy.onnx"
    with set_interaction_type(InteractionType.MEAN):
        torch.onnx.export(
            model, (), path, kwargs=tensors(), dynamic_shapes=KEYWORD_SHAPES, verbose=False
        )
        expected = model(**given)
    torch.testing.assert_close(run_onnx(path, given.values()), [expected])


def test_onnxruntime_gets_and_gives_the_leaves_of_a_tensordict(tmp_path):
    model, given, path = network().eval(), tensors(), tmp_path / "network.onnx"
    torch.onnx.export(model, (TensorDict(tensors(), [5]),), path, verbose=False)
    expected = list(model(TensorDict(given, [5])).values(True, True))
    torch.testing.assert_close(run_onnx(path, given.values()), expected)


@strictness
def test_exporting_leaves_nested_parameters_as_they_were(strict):
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.params = TensorDictParams(layer={"scale": torch.randn(3)}, shift=torch.randn(3))

        def forward(self, x):
            return x * self.params["layer", "scale"] + self.params["shift"]

    module, x = Scaled(), torch.randn(3)
    before, expected = list(module.parameters()), module(x)
    program = torch.export.export(module, (x,), strict=strict)
    assert list(map(id, module.parameters())) == list(map(id, before))
    assert torch.equal(program.module()(x), expected)
