"""from_module, from_modules and to_module."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn

from support.compiling import compiled
from support.modules import network, snapshot, tied
from tensorgrove import _C, TensorDict, from_module, from_modules


@pytest.fixture(params=["compiled", "general"])
def walks(request, monkeypatch):
    """Runs a test on the compiled walks, and on their twins in Python."""
    if request.param == "general":
        monkeypatch.setattr(_C, "read_module", lambda *_: None)
        monkeypatch.setattr(_C, "swap_into_module", lambda *_: None)


def trainable(module):
    return from_module(module).apply(lambda t: t.detach().clone().requires_grad_(t.requires_grad))


@pytest.mark.usefixtures("walks")
class TestBothWalks:
    def test_reading_gives_the_tensors_themselves(self):
        module = network()
        flat = TensorDict.from_module(module).flatten_keys(".")
        state = module.state_dict(keep_vars=True)
        assert list(flat.keys()) == list(state)
        assert all(flat[name] is tensor for name, tensor in state.items())
        assert "2" in from_module(module, filter_empty=False)
        assert from_module(module).is_locked
        assert not TensorDict.from_module(module).is_locked
        assert from_module(nn.ReLU()).is_empty()

    @pytest.mark.parametrize("preserve", [True, False])
    def test_gradients_equal_those_of_a_plain_module(self, preserve):
        plain, host, x = network(), network(), torch.randn(5, 3)
        params, before = trainable(plain), snapshot(host)
        with params.to_module(host, preserve_module_state=preserve):
            host(x).square().sum().backward()
        plain(x).square().sum().backward()
        for name, parameter in plain.named_parameters():
            assert params[tuple(name.split("."))].grad.equal(parameter.grad)
        assert params["1", "running_mean"].equal(plain[1].running_mean)
        assert snapshot(host) == before
        assert all(parameter.grad is None for parameter in host.parameters())

    @pytest.mark.parametrize(
        "options",
        [{}, {"preserve_module_state": False}, {"inplace": True}, {"use_state_dict": True}],
    )
    def test_a_block_that_raises_restores_the_module(self, options):
        module = network()
        before = snapshot(module)

        def fail():
            with torch.zeros_like(from_module(module).data).to_module(module, **options):
                raise KeyboardInterrupt(module[0].weight.abs().sum().item())

        with pytest.raises(KeyboardInterrupt, match=r"^0\.0$"):
            fail()
        assert snapshot(module) == before

    def test_plain_tensors_become_parameters_like_the_old_ones(self):
        module = nn.Linear(2, 2)
        module.weight.requires_grad_(False)
        before, ones = snapshot(module), torch.ones_like(from_module(module).data)
        old = ones.to_module(module)
        assert [(type(p), p.requires_grad) for p in module.parameters()] == [
            (nn.Parameter, False),
            (nn.Parameter, True),
        ]
        assert module.bias.data_ptr() == ones["bias"].data_ptr()
        assert old.to_module(module, return_swap=False) is None
        assert snapshot(module) == before

    def test_parameters_can_leave_the_registry_and_return_to_their_place(self):
        module = nn.Linear(2, 2)
        before, weight = snapshot(module), torch.ones(2, 2)
        old = TensorDict(weight=weight).to_module(module, preserve_module_state=False)
        assert module.weight is weight
        assert list(module.state_dict()) == ["bias"]
        old.to_module(module)
        assert snapshot(module) == before

    def test_tied_weights_stay_tied(self):
        module, weight = tied(), torch.ones(3, 3)
        with TensorDict({"0": {"weight": weight}, "1": {"weight": weight}}).to_module(module):
            assert module[0].weight is module[1].weight
            assert module[0].weight.equal(weight)

    def test_a_shared_submodule_takes_its_first_entry(self):
        layer = nn.Linear(1, 1)
        module, before = nn.Sequential(layer, layer), snapshot(layer)
        params = TensorDict({"0": {"bias": [1.0]}, "1": {"bias": [2.0]}})
        with params.to_module(module):
            assert layer.bias.item() == 1
        assert (snapshot(layer), params["1", "bias"].item()) == (before, 2)

    def test_a_buffer_that_the_module_replaces_reaches_the_container(self):
        module = nn.Module()
        module.count = nn.Buffer(torch.zeros(()))
        state = TensorDict(count=5.0).lock_()
        with state.to_module(module):
            module.count = module.count + 1
        assert (module.count.item(), state["count"].item()) == (0, 6)

    @pytest.mark.parametrize("inplace", [False, True])
    @pytest.mark.parametrize(
        ("key", "value", "error"),
        [
            (("3", "wieght"), torch.zeros(1), KeyError),
            (("9", "weight"), torch.zeros(1), KeyError),
            (("3", "bias"), "text", TypeError),
            (("3", "training"), torch.zeros(1), TypeError),
        ],
    )
    def test_a_failing_call_changes_nothing(self, key, value, error, inplace):
        module = network()
        before, params = snapshot(module), torch.zeros_like(from_module(module).data).unlock_()
        with pytest.raises(error, match=key[0]):
            params.set(key, value).to_module(module, inplace=inplace)
        assert snapshot(module) == before

    def test_swap_dest(self):
        module, dest = nn.Linear(1, 1), TensorDict()
        before, zeros = snapshot(module), TensorDict(bias=[0.0])
        with pytest.raises(RuntimeError, match="locked"):
            zeros.to_module(module, swap_dest=TensorDict().lock_())
        with zeros.to_module(module, swap_dest=dest) as old:
            assert old is dest
        assert (dest["bias"] is module.bias, snapshot(module)) == (True, before)

    def test_a_module_that_contains_itself(self):
        module = nn.Linear(1, 1)
        module.again = module
        with pytest.raises(ValueError, match="contains itself"):
            from_module(module)

    def test_what_is_no_module(self):
        with pytest.raises(TypeError, match="dict"):
            from_module({})
        with pytest.raises(TypeError, match="NoneType"):
            TensorDict().to_module(None)


def test_ordinary_modules_take_the_compiled_walks():
    module = network()
    assert _C.swap_into_module(_C.read_module(module, True).data, module, True, True)


def test_the_result_is_an_ordinary_tensordict():
    module = nn.Linear(1, 1)
    old = TensorDict(bias=[7.0]).to_module(module)
    for twin in (pickle.loads(pickle.dumps(old)), copy.deepcopy(old), copy.copy(old)):
        with twin:
            assert twin["bias"].equal(old["bias"])
    with old.lock_():
        pass
    assert module.bias.item() == 7


def test_a_module_that_keeps_its_old_tensors_is_freed():
    module = nn.Linear(1, 1)
    module.old = TensorDict(bias=[0.0]).to_module(module, preserve_module_state=False)
    old = weakref.ref(module.old)
    del module
    gc.collect()
    assert old() is None


def test_copying_in_place_checks_every_shape_first():
    module = nn.Linear(2, 2)
    before = snapshot(module)
    with pytest.raises(RuntimeError, match=r"bias.*\[3\]"):
        TensorDict(weight=torch.ones(2, 2), bias=torch.ones(3)).to_module(module, inplace=True)
    assert snapshot(module) == before


def test_recurrent_modules_see_the_new_weights():
    source, host, x = nn.LSTM(2, 3), nn.LSTM(2, 3), torch.randn(4, 2)
    own = host(x)[0]
    with from_module(source).data.to_module(host, preserve_module_state=False):
        assert host(x)[0].equal(source(x)[0])
    assert host(x)[0].equal(own)


def test_registration_hooks_run():
    module, names = nn.Linear(1, 1), []
    with nn.modules.module.register_module_parameter_registration_hook(
        lambda _, name, parameter: names.append(name)
    ):
        from_module(module).to_module(module)
    assert names == ["weight", "bias"]


class Noted(nn.Linear):
    def get_extra_state(self):
        return {"note": self.note}

    def set_extra_state(self, state):
        if not state["note"]:
            raise ValueError("no note")
        self.note = state["note"]


def test_state_dict_hooks_and_extra_state():
    source, host = nn.Sequential(Noted(1, 1)), nn.Sequential(Noted(1, 1))
    source[0].note, host[0].note = "second", "first"
    source.register_state_dict_post_hook(
        lambda _, state, *rest: state.update({"0.bias": torch.ones(1)})
    )
    host.register_load_state_dict_pre_hook(
        lambda _, state, *rest: state.update({"0.bias": state["0.bias"] * 3})
    )
    params, before = TensorDict.from_module(source, use_state_dict=True), snapshot(host)
    with params.to_module(host, use_state_dict=True):
        assert (host[0].note, host[0].bias.item()) == ("second", 3)
    params["0", "_extra_state", "note"] = ""
    with pytest.raises(ValueError, match="no note"):
        params.to_module(host)
    assert (host[0].note, snapshot(host)) == ("first", before)


@pytest.mark.parametrize("lazy", [False, True])
def test_stacked_modules_run_and_learn_as_they_do_alone(lazy):
    modules, host, x = [network().eval() for _ in range(3)], network().eval(), torch.randn(5, 3)
    alone = copy.deepcopy(modules)
    params = from_modules(*modules, lazy_stack=lazy)

    def call(row):
        with row.to_module(host):
            return host(x)

    result, expected = torch.vmap(call)(params), torch.stack([module(x) for module in alone])
    (result.square().sum() + expected.square().sum()).backward()
    torch.testing.assert_close(result, expected)
    for at, module in enumerate(alone):
        found = modules[at][0].weight.grad if lazy else params["0", "weight"].grad[at]
        torch.testing.assert_close(found, module[0].weight.grad)


def test_stacking_keeps_ties_and_can_share_memory():
    params = from_modules(tied(), tied())
    assert params["0", "weight"] is params["1", "weight"]
    trunk = nn.Linear(2, 2)
    heads = [nn.Sequential(trunk, nn.Linear(2, 1)) for _ in range(2)]
    params = TensorDict.from_modules(*heads, expand_identical=True)
    assert params["0", "weight"][1].data_ptr() == trunk.weight.data_ptr()
    assert isinstance(params["1", "weight"], nn.Parameter)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([], "at least one"),
        ([nn.Linear(1, 1), nn.Linear(1, 1, bias=False)], "bias"),
        ([nn.Linear(1, 1), nn.Linear(2, 1)], "weight"),
        ([nn.LazyLinear(1)], "lazy module"),
    ],
)
def test_modules_that_do_not_stack(modules, message):
    with pytest.raises(RuntimeError, match=message):
        from_modules(*modules)


def test_func_transforms_reach_the_parameters():
    module, x = nn.Linear(3, 1), torch.randn(4, 3)
    params = from_module(module).data

    def loss(params, x):
        with params.to_module(module):
            return module(x).sum()

    each = torch.vmap(torch.func.grad(loss), (None, 0))(params, x)
    torch.testing.assert_close(each["weight"], x.unsqueeze(1))
    _, slope = torch.func.jvp(lambda p: loss(p, x), (params,), (torch.ones_like(params),))
    torch.testing.assert_close(slope, x.sum() + 4)


@pytest.mark.one_route
class TestCompiled:
    @pytest.mark.parametrize("preserve", [True, False])
    @pytest.mark.parametrize("read", [trainable, from_module, lambda m: from_module(m, True)])
    def test_a_functional_call(self, read, preserve):
        plain, host, x = network().eval(), network().eval(), torch.randn(5, 3)
        params, before = read(copy.deepcopy(plain)), snapshot(host)

        def call(params, x):
            with params.to_module(host, preserve_module_state=preserve):
                inside = host(x)
            return inside, host(x)

        # An older Dynamo cannot delete from a module's `__dict__`, where plain tensors go.
        is_whole = preserve or read is not trainable or torch.__version__ >= "2.14"
        inside, outside = compiled(call, fullgraph=is_whole)(params, x)
        (inside.sum() + plain(x).sum()).backward()
        torch.testing.assert_close((inside, outside), (plain(x), host(x)))
        torch.testing.assert_close(params["0", "weight"].grad, plain[0].weight.grad)
        assert snapshot(host) == before

    @pytest.mark.parametrize("options", [{}, {"inplace": True}])
    def test_graph_breaks_give_the_same_answer(self, options):
        plain, host, x = nn.Linear(3, 2), nn.Linear(3, 2), torch.randn(3)
        before = snapshot(host)

        def call(params):
            with params.to_module(host, **options):
                torch._dynamo.graph_break()
                return host(x)

        assert compiled(call, fullgraph=False)(from_module(plain).data).equal(plain(x))
        assert snapshot(host) == before

    def test_reading_and_writing_for_good(self):
        source, host = nn.Linear(3, 2), nn.Linear(3, 2)
        weight = host.weight
        old, _ = compiled(lambda x: (from_module(source).to_module(host), x + 1))(torch.ones(1))
        assert (host.weight is source.weight, old["weight"] is weight) == (True, True)

    def test_a_block_that_raises_and_keeps_state(self):
        host, x = nn.BatchNorm1d(3), torch.randn(4, 3)
        plain, before = copy.deepcopy(host), snapshot(host)
        params = from_module(copy.deepcopy(host))

        def call(params):
            try:
                with params.to_module(host):
                    y = host(x)
                    raise ValueError
            except ValueError:
                return y

        torch.testing.assert_close(compiled(call)(params), plain(x))
        torch.testing.assert_close(params["running_mean"], plain.running_mean)
        assert snapshot(host) == before

    def test_a_compiled_module_sees_what_is_swapped_into_it(self):
        host, x = nn.Linear(3, 2), torch.randn(3)
        fast = compiled(host)
        for preserve in (False, True, False):
            source = nn.Linear(3, 2)
            with from_module(source).data.to_module(host, preserve_module_state=preserve):
                assert fast(x).equal(source(x))
        assert fast(x).equal(host(x))

    def test_an_ensemble(self):
        modules, x = [nn.Linear(3, 2) for _ in range(2)], torch.randn(3)

        def call(row):
            with row.to_module(modules[0]):
                return modules[0](x)

        result = compiled(torch.vmap(call))(from_modules(*modules))
        torch.testing.assert_close(result, torch.stack([module(x) for module in modules]))
