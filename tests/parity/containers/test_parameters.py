"""Parameters as data, on tensordict 0.16 and on tensorgrove."""

import pytest
import tensordict
import tensordict.nn
import torch
from torch import nn

import tensorgrove
import tensorgrove.nn
from support.modules import network


def on_both(function):
    results = []
    for library in (tensorgrove, tensordict):
        torch.manual_seed(0)
        results.append(function(library))
    assert results[0] == results[1]


def leaves(pairs):
    return {key: (isinstance(t, nn.Parameter), t.requires_grad, t.tolist()) for key, t in pairs}


def described(td):
    keys = sorted(td.keys(True), key=str)
    return type(td).__name__, td.batch_size, td.is_locked, keys, leaves(td.items(True, True))


@pytest.mark.parametrize("option", ["as_module", "lock", "use_state_dict", "filter_empty"])
@pytest.mark.parametrize("value", [False, True])
def test_from_module(option, value):
    on_both(lambda library: described(library.from_module(network(), **{option: value})))


@pytest.mark.parametrize(
    "option", ["as_module", "lock", "use_state_dict", "lazy_stack", "expand_identical"]
)
def test_from_modules(option):
    on_both(lambda library: described(library.from_modules(network(), network(), **{option: True})))


SOURCES = {
    "parameters": lambda td: td,
    "plain": lambda td: td.data,
    "computed": lambda td: td.apply(lambda tensor: tensor * 2),
    "frozen": lambda td: td.apply(lambda tensor: nn.Parameter(tensor, requires_grad=False)),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("options", [{}, {"preserve_module_state": False}, {"inplace": True}])
def test_to_module(source, options):
    def run(library):
        module = network()
        old = SOURCES[source](library.from_module(network())).to_module(module, **options)
        values = {key: tensor.tolist() for key, tensor in old.items(True, True)}
        held = leaves(module.named_parameters()), leaves(module.named_buffers())
        return values, held, module[0].weight.tolist()

    on_both(run)


@pytest.mark.parametrize("no_convert", [False, True])
def test_params(no_convert):
    def run(library):
        params = library.nn.TensorDictParams({"a": 1.0, "n": {"b": 2}}, no_convert=no_convert)
        params["c"] = torch.ones(2)
        results = (params.clone(), params.to(torch.double), params.data, params.select("a"))
        state = list(params.state_dict())
        return repr(params), [described(td) for td in (params, *results)], state

    on_both(run)
