"""A fault at every call that changes a file: each write, sync, rename, link and removal in turn.

A test calls `preloaded(function, *arguments)`. That runs the module-level `function` in a new
interpreter, where faults.cpp stands in front of the C library. The function then calls `sweep` as
often as it likes. Starting the interpreter takes seconds, and a fault takes one fork.
"""

import atexit
import ctypes
import dataclasses
import functools
import gc
import itertools
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import traceback
from pathlib import Path

HERE = Path(__file__).parent


@functools.cache
def library():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    command = ["c++", "-std=c++20", "-shared", "-fPIC", HERE / "faults.cpp", "-ldl"]
    subprocess.run([*command, "-o", f"{folder}/faults.so"], check=True)
    return f"{folder}/faults.so"


def preloaded(function, *arguments):
    """Calls `function` with the arguments as strings, and fails if it does."""
    source = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"
    names = [function.__code__.co_filename, function.__name__, *map(str, arguments)]
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    # With the heap in huge pages, a fork has far fewer pages to go through.
    quick_forks = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1", "PYTHONMALLOC": "malloc"}
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        del quick_forks["PYTHONMALLOC"]  # such a Python has only its own allocator
    # A sanitizer's runtime must stay first.
    libraries = " ".join(filter(None, [os.environ.get("LD_PRELOAD"), str(library())]))
    result = subprocess.run(
        [sys.executable, "-c", source, *names],
        env={**os.environ, **quick_forks, "LD_PRELOAD": libraries, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-6000:]


def allow_exchange(allowed):
    """Without it, the file system is like NFS, which cannot exchange two names."""
    ctypes.CDLL(None).allow_exchange(ctypes.c_bool(allowed))


@dataclasses.dataclass
class Outcome:
    """How the call ended: "returned", "raised" with the message `error`, or "killed"."""

    ending: str
    error: str = ""


def _attempt(folder, action, number, kills):
    """The outcome, and whether the action made that many calls."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        faults = ctypes.CDLL(None)
        faults.fault_was_reached.restype = ctypes.c_bool
        try:
            faults.arm_fault(bytes(folder), number, ctypes.c_bool(kills))
            action(folder)
        except BaseException as error:
            text = "".join(traceback.format_exception_only(error))
            os.write(writing, text.encode()[:4000])
        finally:
            os._exit(int(faults.fault_was_reached()))
    os.close(writing)
    with open(reading) as pipe:
        error = pipe.read()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if kills and code == -signal.SIGKILL:
        return Outcome("killed"), True
    assert code in (0, 1), f"the process crashed with the code {code} at call {number}"
    assert code == 1 or not error, f"it raised with no fault: {error}"
    return Outcome("raised" if error else "returned", error), bool(code)


def sweep(scratch, prepare, action, check, ways=("fail", "kill")):
    """For each call of `action(folder)` that changes a file, makes it fail, and then kills there.

    `prepare(folder)` fills the folder once, and each attempt gets a copy, which is at the same
    path. `action` runs in a forked process. `check(folder, outcome)` follows each attempt, the last
    of which meets no fault. Returns the number of faults.
    """
    home = Path(tempfile.mkdtemp(dir=scratch)).resolve()
    model, folder, count = home / "model", home / "work", 0
    model.mkdir()
    prepare(model)
    gc.freeze()  # or the collector would go through all of torch in each fork
    for way in ways:
        for number in itertools.count(1):
            shutil.copytree(model, folder, symlinks=True)
            outcome, was_reached = _attempt(folder, action, number, kills=way == "kill")
            try:
                check(folder, outcome)
            except BaseException as error:
                raise AssertionError(f"{action}: {way} at call {number}: {outcome}") from error
            shutil.rmtree(folder)
            if not was_reached:
                break
            count += 1
    assert count > 0, "the action changed no file"
    return count
