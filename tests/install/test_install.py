"""Each way to install, into a new environment outside the checkout. Run by `make test-install`."""

import importlib.metadata
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from support.installing import CMAKE, ROOT, TOOLS, UV, run

HERE = Path(__file__).parent
BUILD_TOOLS = ("scikit-build-core", "nanobind", "cmake", "ninja")
SHARE_CACHE = f"CMAKE_PROJECT_INCLUDE={HERE / 'share_cache.cmake'}"
SETTINGS = ("-C", "build-dir=build/install", "-C", f"cmake.define.{SHARE_CACHE}")


class Environment:
    def __init__(self, folder, pins):
        run(UV, "venv", "--python", sys.executable, folder)
        self.bin, self.python, self.pins = folder / "bin", folder / "bin/python", pins
        (self.packages,) = folder.glob("lib/python*/site-packages")

    def install(self, *arguments):
        run(UV, "pip", "install", "--python", self.python, "-c", self.pins, *arguments)

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self.python, "install", *arguments)

    def files_of(self, pattern):
        """Any write or replacement changes these."""
        paths = [path for top in self.packages.glob(pattern) for path in top.rglob("*")]
        return {
            path: (path.stat().st_ino, path.stat().st_mtime_ns)
            for path in paths
            if path.is_file() and path.suffix != ".pyc"
        }

    def main_job(self):
        return Path(run(self.python, HERE / "main_job.py"))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def pins(scratch):
    """The versions of the development build, so that ccache has what these builds need."""
    names = ("torch", "numpy", *BUILD_TOOLS)
    path = scratch / "pins.txt"
    path.write_text("".join(f"{name}=={importlib.metadata.version(name)}\n" for name in names))
    return path


@pytest.fixture(scope="module")
def repository(scratch):
    """The working tree, committed or not, as a repository of its own."""
    folder = scratch / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def distributions(scratch, repository):
    """The sdist, and the wheel that is made of it."""
    folder = scratch / "dist"
    options = ("--no-build-isolation", "--python", sys.executable, "-o", folder)
    run(UV, "build", *options, *SETTINGS, repository)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def with_wheel(scratch, pins, distributions):
    environment = Environment(scratch / "wheel", pins)
    environment.install(distributions[1])
    return environment


@pytest.fixture
def with_torch(scratch, pins, request):
    """What the README has a user install before building. That torch must stay as it is."""
    environment = Environment(scratch / request.node.name, pins)
    environment.install("torch", "numpy", *BUILD_TOOLS)
    before = environment.files_of("torch-*")
    yield environment
    assert environment.files_of("torch-*") == before


@pytest.fixture
def clone(scratch, repository, request):
    folder = scratch / f"{request.node.name}-clone"
    run("git", "clone", repository, folder)
    return folder


def test_a_wheel_brings_all_that_it_needs(with_wheel):
    assert with_wheel.main_job() == with_wheel.packages / "tensorgrove"
    (metadata,) = with_wheel.packages.glob("tensorgrove-*/METADATA")
    assert "Requires-Dist: torch>=2.11\n" in metadata.read_text()
    for name in ("py.typed", "_C.pyi"):
        assert (with_wheel.packages / "tensorgrove" / name).exists()


def test_the_command_names_the_extra_that_it_lacks(with_wheel, scratch):
    plot, video = scratch / "run.png", scratch / "run.mp4"
    command = (with_wheel.bin / "tensorgrove", "rollout", "CartPole-v1", "--steps", 20)
    assert 'pip install "tensorgrove[pandas]"' in run(*command, check=False)
    with_wheel.install("tensorgrove[gym,pandas,plot,video]")
    assert "20 steps of CartPole-v1" in run(*command, "--plot", plot, "--video", video)
    assert plot.stat().st_size
    assert video.stat().st_size


def test_it_lives_beside_tensordict(scratch, pins, distributions):
    environment = Environment(scratch / "beside", pins)
    environment.install("tensordict")
    before = environment.files_of("tensordict*")
    environment.install(distributions[1])
    program = scratch / "which.py"
    program.write_text("import tensordict; print(tensordict.TensorDict.__module__)")
    assert run(environment.python, program).startswith("tensordict")
    assert run(environment.bin / "tensorgrove", "run", program) == "tensorgrove"
    run(UV, "pip", "uninstall", "--python", environment.python, "tensorgrove")
    assert environment.files_of("tensordict*") == before != {}
    assert not environment.files_of("tensorgrove*")


def test_an_sdist_builds_against_the_torch_that_is_there(with_torch, distributions):
    with_torch.pip("--no-build-isolation", "--no-cache-dir", *SETTINGS, distributions[0])
    assert with_torch.main_job() == with_torch.packages / "tensorgrove"


def test_uv_is_told_to_drop_its_isolation(with_torch, clone):
    message = run(UV, "pip", "install", "--python", with_torch.python, clone, check=False)
    assert "which uv's isolation hides" in " ".join(message.split())


def test_plain_pip_builds_a_git_url_against_the_torch_that_is_there(with_torch, repository):
    with_torch.pip(*SETTINGS, f"git+{repository.as_uri()}")
    assert with_torch.main_job() == with_torch.packages / "tensorgrove"


def test_editable_with_no_dependencies(with_torch, clone):
    with_torch.install("cloudpickle", "tqdm")
    before = set(with_torch.packages.glob("*.dist-info"))
    with_torch.pip("--no-build-isolation", "--no-deps", *SETTINGS, "--editable", clone)
    (added,) = set(with_torch.packages.glob("*.dist-info")) - before
    assert added.name.startswith("tensorgrove-")
    assert with_torch.main_job() == clone / "python/tensorgrove"


def configure_outside(folder, *definitions, check=True):
    return run(CMAKE, "-S", HERE / "outside", "-B", folder, *definitions, check=check)


def run_outside(folder, *definitions):
    configure_outside(folder, *definitions)
    run(CMAKE, "--build", folder)
    return run(folder / "outside")


def test_cmake_finds_the_wheel(with_wheel, tmp_path):
    package = run(with_wheel.bin / "tensorgrove", "cmake-dir")
    assert run_outside(tmp_path, f"-Dtensorgrove_DIR={package}") == "200"


def test_cmake_refuses_another_torch(with_wheel, tmp_path):
    header = tmp_path / "torch/include/torch/headeronly/version.h"
    header.parent.mkdir(parents=True)
    parts = {"MAJOR": 2, "MINOR": 99, "PATCH": 0}
    header.write_text("".join(f"#define TORCH_VERSION_{k} {v}\n" for k, v in parts.items()))
    package = run(with_wheel.bin / "tensorgrove", "cmake-dir")
    definitions = (f"-Dtensorgrove_DIR={package}", f"-DTORCH_ROOT={tmp_path}/torch")
    message = configure_outside(tmp_path / "build", *definitions, check=False)
    assert "holds 2.99." in " ".join(message.split())


def test_cmake_installs_under_a_prefix(clone, tmp_path):
    build, prefix, moved = clone / "build/install", tmp_path / "prefix", tmp_path / "moved"
    tools = (f"-DPython_EXECUTABLE={sys.executable}", f"-DCMAKE_MAKE_PROGRAM={TOOLS / 'ninja'}")
    # By the name that scikit-build-core calls it, which ccache goes by.
    compiler = os.environ.get("CXX", sysconfig.get_config_var("CXX")).split()[0]
    tools += (f"-DCMAKE_CXX_COMPILER={compiler}",)
    run(CMAKE, "-S", clone, "-B", build, "-G", "Ninja", *tools, f"-D{SHARE_CACHE}")
    run(CMAKE, "--build", build)
    run(CMAKE, "--install", build, "--prefix", prefix)
    shutil.rmtree(build)
    prefix.rename(moved)

    def headers(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.h")}

    # Private ones are left out. The outside project includes all that are public.
    assert headers(moved / "include") < headers(clone / "cpp")
    shutil.rmtree(clone / "cpp")
    assert run_outside(tmp_path / "build", f"-DCMAKE_PREFIX_PATH={moved}") == "200"
