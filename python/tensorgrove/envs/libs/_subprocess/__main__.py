"""The script of a child interpreter. It imports this folder as a package, and nothing above it."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
    package = sys.modules["tensorgrove_subprocess"] = types.ModuleType("tensorgrove_subprocess")
    package.__path__ = [folder]
    descriptors = [int(argument) for argument in sys.argv[1:]]
    # Some simulators parse the command line.
    del sys.argv[1:]
    importlib.import_module("tensorgrove_subprocess.server").serve(*descriptors)
