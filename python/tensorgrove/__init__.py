"""Batches of nested tensors, and the environments that produce them, on a C++ core."""

import importlib
from typing import TYPE_CHECKING

from tensorgrove._base._loading import check_torch_version

check_torch_version()

from tensorgrove import _patches
from tensorgrove._base import _moved
from tensorgrove._base._publish import publish_all
from tensorgrove._base._settings import (
    capture_non_tensor_stack,
    get_defaults_to_none,
    get_printoptions,
    lazy_legacy,
    list_to_stack,
    set_capture_non_tensor_stack,
    set_get_defaults_to_none,
    set_lazy_legacy,
    set_list_to_stack,
    set_printoptions,
)
from tensorgrove._C import direct_route, set_direct_route
from tensorgrove._containers._collate import collate
from tensorgrove._containers._collection import (
    LazyStackedTensorDict,
    TensorCollection,
    TensorDict,
    TensorDictBase,
)
from tensorgrove._containers._constructors import (
    from_any,
    from_arrow,
    from_csv,
    from_dict,
    from_json,
    from_list,
    from_namedtuple,
    from_pandas,
    from_parquet,
    from_pytree,
    from_struct_array,
    from_tuple,
    fromkeys,
    make_tensordict,
    to_arrow,
)
from tensorgrove._containers._functions import (
    default_is_leaf,
    group_by,
    is_leaf_nontensor,
    is_non_tensor,
    is_tensor_collection,
    pad,
    unpad_sequence,
    unravel_key,
    unravel_key_list,
)
from tensorgrove._containers._non_tensor import (
    MetaData,
    NonTensorData,
    NonTensorDataBase,
    NonTensorStack,
    _new_typed_metadata,
)
from tensorgrove._methods._files import (
    append_memmap,
    from_consolidated,
    from_safetensors,
    is_memmap_archive,
    load,
    load_memmap,
    memmap,
    pack_memmap,
    refresh_archive_checksums,
    save,
    to_safetensors,
    unpack_memmap,
    verify_archive,
)
from tensorgrove._methods._parameters import from_module, from_modules
from tensorgrove._methods._stores import from_h5, from_zarr
from tensorgrove._tensorclass._from_dataclass import from_dataclass
from tensorgrove._tensorclass._tensorclass import (
    TensorAttrs,
    TensorClass,
    is_tensorclass,
    tensorclass,
)
from tensorgrove._tensorclass._typed import TypedTensorDict
from tensorgrove._typing import NestedKey
from tensorgrove._values._joining import (
    cat,
    dense_stack_tds,
    lazy_stack,
    maybe_dense_stack,
    merge_tensordicts,
    pad_sequence,
    stack,
)
from tensorgrove._values._mapped_tensor import MemoryMappedTensor, _open_mapped_tensor
from tensorgrove._values._packing import PackLayout
from tensorgrove._values._pickling import _unpack
from tensorgrove._values._unbatched import UnbatchedTensor
from tensorgrove.utils import (
    KEY_SEPARATOR,
    assert_allclose_td,
    assert_close,
    is_bool,
    is_floating,
    is_inexact,
    is_integer,
    parse_tensor_dict_string,
    unravel_key_to_tuple,
)

_LOADED_ON_USE = {
    "LazyStackedTensorDictStore": "tensorgrove.store",
    "PersistentTensorDict": "tensorgrove._stores._persistent",
    "TensorClassModuleBase": "tensorgrove.nn",
    "TensorClassModuleWrapper": "tensorgrove.nn",
    "TensorDictParams": "tensorgrove._containers._params_module",
    "TensorDictStore": "tensorgrove.store",
    "as_tensordict_module": "tensorgrove.nn",
}

if TYPE_CHECKING:
    from tensorgrove._containers._params_module import TensorDictParams
    from tensorgrove._stores._persistent import PersistentTensorDict
    from tensorgrove.nn import TensorClassModuleBase, TensorClassModuleWrapper, as_tensordict_module
    from tensorgrove.store import LazyStackedTensorDictStore, TensorDictStore
else:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LOADED_ON_USE})


_moved.install()
_patches.install()

__version__ = "0.1.0"

__all__ = [
    "KEY_SEPARATOR",
    "LazyStackedTensorDict",
    "LazyStackedTensorDictStore",
    "MemoryMappedTensor",
    "MetaData",
    "NestedKey",
    "NonTensorData",
    "NonTensorDataBase",
    "NonTensorStack",
    "PackLayout",
    "PersistentTensorDict",
    "TensorAttrs",
    "TensorClass",
    "TensorClassModuleBase",
    "TensorClassModuleWrapper",
    "TensorCollection",
    "TensorDict",
    "TensorDictBase",
    "TensorDictParams",
    "TensorDictStore",
    "TypedTensorDict",
    "UnbatchedTensor",
    "append_memmap",
    "as_tensordict_module",
    "assert_allclose_td",
    "assert_close",
    "capture_non_tensor_stack",
    "cat",
    "collate",
    "default_is_leaf",
    "dense_stack_tds",
    "direct_route",
    "from_any",
    "from_arrow",
    "from_consolidated",
    "from_csv",
    "from_dataclass",
    "from_dict",
    "from_h5",
    "from_json",
    "from_list",
    "from_module",
    "from_modules",
    "from_namedtuple",
    "from_pandas",
    "from_parquet",
    "from_pytree",
    "from_safetensors",
    "from_struct_array",
    "from_tuple",
    "from_zarr",
    "fromkeys",
    "get_defaults_to_none",
    "get_printoptions",
    "group_by",
    "is_bool",
    "is_floating",
    "is_inexact",
    "is_integer",
    "is_leaf_nontensor",
    "is_memmap_archive",
    "is_non_tensor",
    "is_tensor_collection",
    "is_tensorclass",
    "lazy_legacy",
    "lazy_stack",
    "list_to_stack",
    "load",
    "load_memmap",
    "make_tensordict",
    "maybe_dense_stack",
    "memmap",
    "merge_tensordicts",
    "pack_memmap",
    "pad",
    "pad_sequence",
    "parse_tensor_dict_string",
    "refresh_archive_checksums",
    "save",
    "set_capture_non_tensor_stack",
    "set_direct_route",
    "set_get_defaults_to_none",
    "set_lazy_legacy",
    "set_list_to_stack",
    "set_printoptions",
    "stack",
    "tensorclass",
    "to_arrow",
    "to_safetensors",
    "unpack_memmap",
    "unpad_sequence",
    "unravel_key",
    "unravel_key_list",
    "unravel_key_to_tuple",
    "verify_archive",
]

publish_all(__name__, _new_typed_metadata, _open_mapped_tensor, _unpack)
publish_all("tensorgrove.utils")
