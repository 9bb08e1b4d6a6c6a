"""TensorDictParams, and the ensembles that are built on it."""

import copy

import pytest
import torch
from torch import nn

from support.containers import through_torch_save
from support.copies import pickled
from support.modules import network, snapshot, tied
from tensorgrove import TensorDict, from_module, from_modules, lazy_stack
from tensorgrove.nn import EnsembleModule, TensorDictModule, TensorDictParams, functional_vmap


class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.params = TensorDictParams(layer={"scale": torch.ones(2)}, shift=0.5, steps=0)

    def forward(self, x):
        return x * self.params["layer", "scale"] + self.params["shift"]


def names(pairs):
    return [name for name, _ in pairs]


def test_floats_are_parameters_and_the_rest_are_buffers():
    module = Affine()
    assert names(module.named_parameters()) == ["params.layer.scale", "params.shift"]
    assert names(module.named_buffers()) == ["params.steps"]
    assert not list(TensorDictParams(x=1.0, no_convert=True).parameters())


def test_the_owner_sees_every_change_of_keys():
    module = Affine()
    params = module.params
    assert params.set("gain", torch.ones(1)).rename_key_("shift", "offset") is params
    params.update({"more": {"bias": 1.0}})
    params["layer"]["extra"] = nn.Parameter(torch.ones(1))
    del params["layer", "scale"]
    assert sorted(names(params.named_parameters())) == [
        "gain",
        "layer.extra",
        "more.bias",
        "offset",
    ]


def test_an_optimizer_trains_it_as_it_does_a_plain_module():
    plain, host, x = network(), network(), torch.randn(5, 3)
    params = from_module(copy.deepcopy(plain), as_module=True)
    optimizer = torch.optim.SGD([*plain.parameters(), *params.parameters()], lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        with params.to_module(host):
            (host(x).square().sum() + plain(x).square().sum()).backward()
        optimizer.step()
    assert (params == from_module(plain)).all()


def test_casting_the_owner_keeps_the_parameters():
    module = Affine()
    module.params["mean"] = nn.Buffer(torch.zeros(2))
    shift = module.params["shift"]
    module.double()
    assert module.params["shift"] is shift
    assert (shift.dtype, module.params["mean"].dtype) == (torch.float64, torch.float64)
    module.params.auto_device_()
    module.to("meta")
    assert (module.params.device.type, module.params["shift"].is_meta) == ("meta", True)
    assert names(module.named_buffers()) == ["params.steps", "params.mean"]


def test_a_cast_in_place_leaves_parameters():
    params = Affine().params
    assert params.to(torch.double, inplace=True) is params
    assert [parameter.dtype for parameter in params.parameters()] == [torch.double] * 2


COPIES = [copy.deepcopy, pickled, through_torch_save]


@pytest.mark.parametrize("duplicate", [*COPIES, lambda p: p.clone(), lambda p: p.to(torch.double)])
def test_copies_keep_ties_and_kinds(duplicate):
    module = tied()
    module[0].bias.requires_grad_(False)
    module.mean = nn.Buffer(torch.zeros(1))
    params = from_module(module, as_module=True)
    twin = duplicate(params)
    assert type(twin) is TensorDictParams
    assert twin["0", "weight"] is twin["1", "weight"] is not params["0", "weight"]
    assert [p.requires_grad for p in twin.parameters()] == [True, False, True]
    assert names(twin.named_buffers()) == ["mean"]
    assert (twin == params).all()


@pytest.mark.parametrize("duplicate", COPIES)
def test_a_copy_of_the_owner_keeps_ties_with_its_other_parts(duplicate):
    module = nn.Linear(1, 1)
    module.params = from_module(module, as_module=True)
    twin = duplicate(module)
    assert twin.params["weight"] is twin.weight is not module.weight


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("part", [lambda module: module, lambda module: module.params])
def test_state_dicts(part, assign):
    source, module = Affine(), Affine()
    source.params.data.add_(2)
    shift = module.params["shift"]
    part(module).load_state_dict(part(source).state_dict(), assign=assign)
    assert (module.params == source.params).all()
    assert (module.params["shift"] is shift) != assign
    assert names(module.named_parameters()) == names(source.named_parameters())


def test_a_state_dict_that_does_not_fit():
    module = Affine()
    state = module.state_dict()
    state["params.layer.other"] = state.pop("params.layer.scale")
    result = module.load_state_dict(state, strict=False)
    assert tuple(result) == (["params.layer.scale"], ["params.layer.other"])
    with pytest.raises(RuntimeError, match=r"params\.shift"):
        module.load_state_dict({**module.state_dict(), "params.shift": torch.ones(3)})


def test_functional_calls_of_the_owner():
    module, x = Affine(), torch.ones(2)
    before, scale = snapshot(module), torch.full((2,), 3.0)
    assert torch.func.functional_call(module, {"params.layer.scale": scale}, x)[0] == 3.5
    with TensorDict({("params", "layer", "scale"): scale}).to_module(module):
        assert module(x)[0] == 3.5
    with TensorDict({("params", "shift"): 2.0}).to_module(module, inplace=True):
        assert module(x)[0] == 3
    assert snapshot(module) == before


def test_locks():
    content = TensorDict(x=1.0)
    params = TensorDictParams(content, lock=True)
    params["y"] = 2.0
    assert (content.is_locked, params.is_locked, "y" in content) == (True, False, True)
    with params.lock_(), pytest.raises(RuntimeError, match="locked"):
        params["z"] = 3.0
    assert not params.is_locked


def test_read_hooks():
    params = Affine().params
    params.register_get_post_hook(lambda _, leaf: leaf * 2)
    assert params["shift"] == params.get("shift") == dict(params.items())["shift"] == 1
    assert params.data["shift"] == 0.5


def test_results_are_plain_tensordicts():
    params = TensorDictParams(TensorDict(x=torch.ones(2), batch_size=[2]))
    assert {type(params[0]), type(params + 1), type(torch.stack([params, params]))} == {TensorDict}
    gradient = torch.func.grad(lambda p: p["x"].square().sum())(params)
    assert (params - gradient)["x"].tolist() == [-1, -1]


def test_a_lazy_stack_is_refused_and_changes_nothing():
    params, lazy = TensorDictParams(x=1.0), lazy_stack([TensorDict(y=1.0)])
    with pytest.raises(RuntimeError, match="lazy stack"):
        TensorDictParams(lazy)
    with pytest.raises(RuntimeError, match='"rows"'):
        params["rows"] = lazy
    assert list(params.keys()) == ["x"]


@pytest.mark.parametrize("lock", [False, True])
def test_an_update_makes_parameters_of_all_new_tensors_or_of_none(lock):
    params = TensorDictParams(TensorDict(x=1.0, n={"y": 2.0, "note": "a"}), lock=lock)
    before = dict(params.named_parameters())
    source = {"x": 3.0, "n": {"z": 4.0}, ("m", "k", "w"): 5.0, ("n", "note"): "b"}
    with pytest.raises(RuntimeError, match='"n.rows"'):
        params.update({**source, ("n", "rows"): lazy_stack([TensorDict(y=1.0)])})
    assert (list(params.keys()), params["n", "note"]) == (["x", "n"], "a")
    assert list(params["n"].keys()) == ["y", "note"]
    assert all(tensor is before[name] for name, tensor in params.named_parameters())
    found = dict(params.update(source).named_parameters())
    assert found == {"x": 3, "n.y": 2, "n.z": 4, "m.k.w": 5}
    assert found["n.y"] is before["n.y"]
    assert params._param_td.is_locked == lock


@pytest.mark.one_route
def test_the_owner_compiles():
    module, x = Affine(), torch.randn(2)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    compiled(x).sum().backward()
    assert module.params["layer", "scale"].grad.equal(x)
    module.params["shift"] = 4.0
    assert compiled(x).equal(x + 4)
    add = torch.compile(lambda td, other: td + other, fullgraph=True, backend="eager")
    assert add(module.params.data, module.params)["shift"] == 8


@pytest.mark.parametrize("expand_input", [True, False])
def test_an_ensemble_equals_its_members(expand_input):
    module = TensorDictModule(network(), ["x"], ["y"])
    before = snapshot(module)
    ensemble = copy.deepcopy(EnsembleModule(module, 3, expand_input))
    assert snapshot(module) == before
    x, start = torch.randn(5, 3), ensemble.params_td.clone()
    td = TensorDict(x=x, batch_size=[5])
    result = ensemble(td if expand_input else td.expand(3, 5))["y"]
    result.square().sum().backward()
    assert not result[0].allclose(result[1])
    for at in range(3):
        start.data[at].to_module(module)
        expected = module.module(x)
        expected.square().sum().backward()
        torch.testing.assert_close(result[at], expected)
        found = ensemble.params_td["module"]
        torch.testing.assert_close(found["3", "weight"].grad[at], module.module[3].weight.grad)
        torch.testing.assert_close(found["1", "running_var"][at], module.module[1].running_var)


@pytest.mark.parametrize("options", [{}, {"loop": True}, {"chunk_size": 4}])
def test_functional_vmap(options):
    modules, x = [nn.Linear(3, 1) for _ in range(6)], torch.randn(5, 2, 3, 3)
    params = from_modules(*modules).view(2, 3)
    result = functional_vmap(
        modules[0], params=params, kwargs={"input": x}, in_dims={"input": 1}, **options
    )
    expected = [module(x.flatten(1, 2)[:, at]) for at, module in enumerate(modules)]
    torch.testing.assert_close(result, torch.stack(expected).unflatten(0, (2, 3)))
    with pytest.raises(ValueError, match="input"):
        functional_vmap(modules[0], params=params, kwargs={"input": x}, in_dims={"input": 0})
