"""The patches of torch are in place. A torch that has moved a private part costs one feature."""

import importlib
import pkgutil
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import tensorgrove
from support.processes import run_code
from tensorgrove._base._torch_private import Moved, find
from tensorgrove._patches import _replace

pytestmark = pytest.mark.one_route


@pytest.mark.parametrize("module", ["_hdf5", "_zarr"])
def test_a_store_misses_no_private_name(module):
    importlib.import_module(f"tensorgrove._stores.{module}")
    assert Moved.names == []


def test_no_private_name_is_missing_and_each_patch_is_in_place():
    importlib.import_module("torch._dynamo")
    optional = ("compat.", "envs.libs.", "_stores._hdf5", "_stores._zarr")
    for found in pkgutil.walk_packages(tensorgrove.__path__, "tensorgrove."):
        if not found.name.removeprefix("tensorgrove.").startswith(optional):
            importlib.import_module(found.name)
    text = tensorgrove.TensorDict(name=["a", "b"], batch_size=2)
    torch.utils._pytree.tree_flatten(text)
    assert Moved.names == []

    collators = find("torch.utils.data._utils.collate:default_collate_fn_map")
    vmap = ("_process_batched_inputs", "_create_batched_inputs", "_unwrap_batched")
    for patched in [
        *(getattr(torch._functorch.vmap, name) for name in (*vmap, "_flatten_chunks_output")),
        torch.nn.parallel.distributed._find_tensors,
        torch.utils._pytree.TreeSpec.unflatten,
        torch._dynamo.variables.torch_function._flatten_vts,
        torch._guards.GuardsSet.add,
        torch._dynamo.side_effects.SideEffects.codegen_update_mutated,
        torch._dynamo.side_effects.SideEffects.track_runahead_tensor_and_symvar_side_effects,
        torch._dynamo.variables.higher_order_ops.only_consist_of,
        collators[tensorgrove._C.Container],
        ForkingPickler._extra_reducers[torch.UntypedStorage],
    ]:
        assert patched.__module__.startswith("tensorgrove._patches."), patched


@pytest.mark.parametrize("owner", ["torch.nn.absent", "torch.nn:Absent", "torch.nn.init"])
def test_a_patch_whose_target_is_gone_or_changed_warns_and_replaces_nothing(owner, monkeypatch):
    def eye_(tensor): ...

    def ones_(tensor, another_argument): ...

    monkeypatch.setattr(Moved, "names", [])
    before = torch.nn.init.eye_
    with pytest.warns(RuntimeWarning, match=r"filling does not work on torch .* moved torch\.nn\."):
        assert not _replace.replace(owner, "filling", eye_, ones_)
    assert torch.nn.init.eye_ is before
    assert "eye_" not in _replace.originals


def test_moved_hooks_on_modules_cost_to_module_only():
    result = run_code("""
        import sys, types, torch, torch.utils.data

        # torch's own code keeps what it has. Only those who look it up from now on miss it.
        for name, gone in [
            ("torch.nn.modules.module", "_global_"),
            ("torch.utils.data._utils.collate", "default_collate_fn_map"),
        ]:
            kept = {key: it for key, it in vars(sys.modules[name]).items() if gone not in key}
            sys.modules[name] = types.ModuleType(name)
            vars(sys.modules[name]).update(kept)

        import tensorgrove
        from tensorgrove.nn import TensorDictModule

        torch.nn.modules.module.register_module_forward_hook(lambda *_: print("hook"))
        td = TensorDictModule(torch.neg, "a", "b")(tensorgrove.TensorDict(a=1))
        print(tensorgrove.collate([td, td])["b"].tolist())
        linear = torch.nn.Linear(1, 1)
        weight = linear.weight
        try:
            tensorgrove.from_module(linear).clone().to_module(linear)
        except RuntimeError as error:
            print(error, linear.weight is weight)
    """)
    hook, collated, error = result.stdout.splitlines()
    assert (hook, collated) == ("hook", "[-1, -1]")
    assert "default_collate of tensordicts does not work on torch" in result.stderr
    assert error.startswith("to_module does not work on torch")
    assert error.endswith("_global_parameter_registration_hooks. Upgrade tensorgrove True")


def test_moved_parts_of_dynamo_warn_and_break_the_graph():
    result = run_code("""
        import torch, torch._dynamo.variables.torch_function as functions

        flatten = functions._flatten_vts
        del functions._flatten_vts
        import tensorgrove
        functions._flatten_vts = flatten

        td = tensorgrove.TensorDict(a=torch.arange(4), batch_size=4)
        join = torch.compile(lambda td: torch.cat(td.split(2)[::-1]) + 1, backend="eager")
        assert join(td)["a"].tolist() == [3, 4, 1, 2]
    """)
    assert "which has moved torch._dynamo.variables.torch_function._flatten_vts" in result.stderr
