"""A torch that has moved one of its private parts costs one feature, and not the import."""

import pytest

from support.processes import run_code

pytestmark = pytest.mark.one_route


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
    assert error.startswith("to_module does not work on torch")
    assert error.endswith("_global_parameter_registration_hooks. Upgrade tensorgrove True")


def test_moved_parts_of_dynamo_break_the_graph_or_raise():
    run_code("""
        import torch, torch._dynamo.variables.torch_function as functions
        import tensorgrove

        flatten = functions._flatten_vts
        del functions._flatten_vts
        import tensorgrove._compile
        functions._flatten_vts = flatten

        td = tensorgrove.TensorDict(a=torch.arange(4), batch_size=4)
        join = torch.compile(lambda td: torch.cat(td.split(2)[::-1]) + 1, backend="eager")
        assert join(td)["a"].tolist() == [3, 4, 1, 2]
    """)
