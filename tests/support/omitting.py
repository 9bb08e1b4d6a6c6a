"""Reads a stored dict but for the entries that need a package, to test the rest without it."""

import pickle
import types

from tensorgrove._stores import _catalog

# The modules that the stored pickles name for each package.
MODULES = {
    "h5": ("tensorgrove.io._hdf5",),
    # zarr's store holds a path, whose module is not in Python 3.12 or earlier.
    "zarr": ("tensorgrove.io._zarr", "zarr.", "pathlib._local"),
    "pettingzoo": ("tensorgrove.envs.libs.pettingzoo", "pettingzoo.", "mpe2."),
}


class Omitted:
    """Stands for any class or function of those modules."""

    def __init__(self, *arguments, **keywords):
        pass

    def __setstate__(self, state):
        pass


class Catalog(_catalog.Catalog):
    """The real one reads its store as it is unpickled."""

    def __setstate__(self, state):
        if not isinstance(state["backend"], Omitted):
            super().__setstate__(state)


def pickle_without(*packages):
    """A `pickle_module` for `torch.load`. With no package, it is `pickle`."""
    if not packages:
        return pickle
    prefixes = tuple(prefix for package in packages for prefix in MODULES[package])

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if (module, name) == ("tensorgrove.io._catalog", "Catalog"):
                return Catalog
            return Omitted if module.startswith(prefixes) else super().find_class(module, name)

    return types.SimpleNamespace(
        __name__="pickle", Unpickler=Unpickler, load=lambda file: Unpickler(file).load()
    )
