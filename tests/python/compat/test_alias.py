import os
import textwrap

import pytest
import torch

from support.processes import python, run_code

pytestmark = pytest.mark.one_route


def write(path, code):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(textwrap.dedent(code))
    return path


def with_path(folder):
    return {**os.environ, "PYTHONPATH": str(folder)}


def test_importing_loads_nothing_optional_and_installs_nothing():
    run_code("""
        import importlib.util, sys
        import torch

        before = set(sys.modules)
        import tensorgrove.compat, tensorgrove.envs, tensorgrove.nn

        loaded = set(sys.modules) - before
        assert not loaded & {"gymnasium", "pandas", "tqdm", "torch._dynamo"}, loaded
        assert importlib.util.find_spec("tensordict") is None
    """)


def test_the_peers_names_resolve_to_ours():
    run_code("""
        import importlib.metadata
        import pytest, tensorgrove, tensorgrove.compat, tensorgrove.envs as envs

        tensorgrove.compat.install(envs=False)
        pytest.raises(ModuleNotFoundError, __import__, "torchrl")
        tensorgrove.compat.install()

        import tensordict, torchrl
        from tensordict.tensordict import TensorDict
        from torchrl.data import Bounded
        from torchrl.data.tensor_specs import Composite
        from torchrl.envs.libs.gym import GymEnv

        assert TensorDict is tensordict.TensorDict is tensorgrove.TensorDict
        assert GymEnv is envs.GymEnv
        assert (Bounded, Composite) == (envs.Bounded, envs.Composite)
        assert tensordict.nn.TensorDictModule and torchrl.envs.utils.step_mdp
        of_torchrl = {"TanhNormal", "IndependentNormal", "EGreedyModule", "QValueModule"}
        assert not of_torchrl & set(dir(tensordict.nn))
        assert tensordict.__version__ == importlib.metadata.version("tensordict") == "0.16.2"
        assert torchrl.__version__ == importlib.metadata.version("torchrl") == "0.15.0"
        pytest.raises(AttributeError, getattr, tensordict, "absent").match("is tensorgrove here")
    """)


def test_without_torchrl_a_part_that_we_lack_names_the_package():
    run_code("""
        import pytest, tensorgrove, tensorgrove.compat

        tensorgrove.compat.install()
        for statement, error, part in [
            ("import torchrl.collectors", ImportError, "torchrl.collectors"),
            ("from torchrl.objectives.value import GAE", ImportError, "torchrl.objectives"),
            ("from torchrl.data import ReplayBuffer", ImportError, "torchrl.data.ReplayBuffer"),
            ("from torchrl.envs import Crop", ImportError, "torchrl.envs.Crop"),
            ("import torchrl; torchrl.modules", AttributeError, "torchrl.modules"),
        ]:
            pytest.raises(error, exec, statement).match(f"has no {part}. Install torchrl")

        from tensordict._pytree import PYTREE_REGISTERED_TDS
        from tensordict._unbatched import UnbatchedTensor
        from tensordict.utils import unravel_keys

        assert tensorgrove.TensorDict in PYTREE_REGISTERED_TDS
        assert UnbatchedTensor is tensorgrove.UnbatchedTensor
        assert unravel_keys(("a", ("b",))) == ("a", "b")
    """)


def test_an_imported_peer_is_an_error_and_another_torchrl_gets_a_warning(tmp_path):
    write(tmp_path / "tensordict.py", "")
    write(tmp_path / "torchrl/__init__.py", "")
    write(tmp_path / "torchrl/collectors.py", "")
    metadata = "Name: torchrl\nVersion: 0.9.2\nRequires-Dist: tensordict<0.10.0,>=0.9.1\n"
    write(tmp_path / "torchrl-0.9.2.dist-info/METADATA", metadata)
    code = """
        import sys, pytest, tensordict, tensorgrove.compat

        with pytest.raises(ImportError, match="tensordict has been imported already"):
            tensorgrove.compat.install()
        del sys.modules["tensordict"]
        tensorgrove.compat.install()
        import tensordict, torchrl.collectors

        assert tensordict.__version__ == "0.9.1"
        assert "tensorgrove.compat._collectors" not in sys.modules
    """
    warning = run_code(code, env=with_path(tmp_path)).stderr
    assert "made for torchrl 0.14 and 0.15, but 0.9.2 is installed" in warning


def test_run_passes_arguments_and_status_and_reaches_children(tmp_path):
    write(tmp_path / "site/sitecustomize.py", "import builtins; builtins.customised = True")
    write(tmp_path / "site/torchrl/__init__.py", "")
    write(tmp_path / "site/torchrl/collectors.py", "from torchrl.envs import GymEnv")
    write(tmp_path / "sibling.py", "")
    script = write(
        tmp_path / "program.py",
        """
        import multiprocessing, subprocess, sys
        import sibling
        from tensordict import TensorDict
        from torchrl.collectors import GymEnv

        def double(td):
            return td.apply(lambda x: x * 2)

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                doubled = pool.apply(double, [TensorDict(x=2)])
            print(doubled["x"].item(), sys.argv[1:], GymEnv.__module__)
            light = "import sys; assert customised and 'torch' not in sys.modules"
            subprocess.run([sys.executable, "-c", light], check=True)
            sys.exit(7)
        """,
    )
    result = python(
        "-m",
        "tensorgrove",
        "run",
        script,
        "--seed",
        "-m",
        check=False,
        env=with_path(tmp_path / "site"),
    )
    assert (result.returncode, result.stdout) == (
        7,
        "4 ['--seed', '-m'] tensorgrove.envs.libs.gym\n",
    ), result.stderr


def test_the_pytest_plugin_is_in_place_before_conftest(tmp_path):
    write(tmp_path / "conftest.py", "import tensordict")
    write(
        tmp_path / "test_it.py", "from torchrl.envs import EnvBase\ndef test_it(): assert EnvBase"
    )
    assert "1 passed" in python("-m", "pytest", "-p", "tensorgrove.compat", cwd=tmp_path).stdout


def test_another_torch_gives_a_plain_message():
    result = run_code(
        "import torch; torch.__version__ = '1.0.0+cpu'; import tensorgrove", check=False
    )
    assert "ImportError: tensorgrove was built for torch" in result.stderr
    assert (
        f"for torch {'.'.join(torch.__version__.split('.')[:2])}, but torch 1.0.0" in result.stderr
    )
    assert "pip install --force-reinstall" in result.stderr
