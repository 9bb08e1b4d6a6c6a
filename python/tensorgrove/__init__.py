"""Batches of nested tensors, and the environments that produce them, on a C++ core."""

import importlib
import typing

from tensorgrove._base import _loading

__path__.append(_loading.choose_build(list(__path__)))

from tensorgrove import _patches
from tensorgrove._base import _moved, _publish
from tensorgrove._base._settings import capture_non_tensor_stack as capture_non_tensor_stack
from tensorgrove._base._settings import get_defaults_to_none as get_defaults_to_none
from tensorgrove._base._settings import get_printoptions as get_printoptions
from tensorgrove._base._settings import lazy_legacy as lazy_legacy
from tensorgrove._base._settings import list_to_stack as list_to_stack
from tensorgrove._base._settings import set_capture_non_tensor_stack as set_capture_non_tensor_stack
from tensorgrove._base._settings import set_get_defaults_to_none as set_get_defaults_to_none
from tensorgrove._base._settings import set_lazy_legacy as set_lazy_legacy
from tensorgrove._base._settings import set_list_to_stack as set_list_to_stack
from tensorgrove._base._settings import set_printoptions as set_printoptions
from tensorgrove._C import direct_route as direct_route
from tensorgrove._C import set_capture as set_capture
from tensorgrove._C import set_direct_route as set_direct_route
from tensorgrove._containers import _peer_pickles
from tensorgrove._containers._collate import collate as collate
from tensorgrove._containers._collection import LazyStackedTensorDict as LazyStackedTensorDict
from tensorgrove._containers._collection import TensorCollection as TensorCollection
from tensorgrove._containers._collection import TensorDict as TensorDict
from tensorgrove._containers._collection import TensorDictBase as TensorDictBase
from tensorgrove._containers._constructors import from_any as from_any
from tensorgrove._containers._constructors import from_arrow as from_arrow
from tensorgrove._containers._constructors import from_csv as from_csv
from tensorgrove._containers._constructors import from_dict as from_dict
from tensorgrove._containers._constructors import from_json as from_json
from tensorgrove._containers._constructors import from_list as from_list
from tensorgrove._containers._constructors import from_namedtuple as from_namedtuple
from tensorgrove._containers._constructors import from_pandas as from_pandas
from tensorgrove._containers._constructors import from_parquet as from_parquet
from tensorgrove._containers._constructors import from_pytree as from_pytree
from tensorgrove._containers._constructors import from_struct_array as from_struct_array
from tensorgrove._containers._constructors import from_tuple as from_tuple
from tensorgrove._containers._constructors import fromkeys as fromkeys
from tensorgrove._containers._constructors import make_tensordict as make_tensordict
from tensorgrove._containers._constructors import to_arrow as to_arrow
from tensorgrove._containers._functions import default_is_leaf as default_is_leaf
from tensorgrove._containers._functions import group_by as group_by
from tensorgrove._containers._functions import is_leaf_nontensor as is_leaf_nontensor
from tensorgrove._containers._functions import is_non_tensor as is_non_tensor
from tensorgrove._containers._functions import is_tensor_collection as is_tensor_collection
from tensorgrove._containers._functions import pad as pad
from tensorgrove._containers._functions import unpad_sequence as unpad_sequence
from tensorgrove._containers._functions import unravel_key as unravel_key
from tensorgrove._containers._functions import unravel_key_list as unravel_key_list
from tensorgrove._containers._non_tensor import MetaData as MetaData
from tensorgrove._containers._non_tensor import NonTensorData as NonTensorData
from tensorgrove._containers._non_tensor import NonTensorDataBase as NonTensorDataBase
from tensorgrove._containers._non_tensor import NonTensorStack as NonTensorStack
from tensorgrove._containers._non_tensor import _new_typed_metadata
from tensorgrove._methods._files import append_memmap as append_memmap
from tensorgrove._methods._files import from_consolidated as from_consolidated
from tensorgrove._methods._files import from_safetensors as from_safetensors
from tensorgrove._methods._files import is_memmap_archive as is_memmap_archive
from tensorgrove._methods._files import load as load
from tensorgrove._methods._files import load_memmap as load_memmap
from tensorgrove._methods._files import memmap as memmap
from tensorgrove._methods._files import pack_memmap as pack_memmap
from tensorgrove._methods._files import refresh_archive_checksums as refresh_archive_checksums
from tensorgrove._methods._files import save as save
from tensorgrove._methods._files import to_safetensors as to_safetensors
from tensorgrove._methods._files import unpack_memmap as unpack_memmap
from tensorgrove._methods._files import verify_archive as verify_archive
from tensorgrove._methods._parameters import from_module as from_module
from tensorgrove._methods._parameters import from_modules as from_modules
from tensorgrove._methods._stores import from_h5 as from_h5
from tensorgrove._methods._stores import from_zarr as from_zarr
from tensorgrove._tensorclass._from_dataclass import from_dataclass as from_dataclass
from tensorgrove._tensorclass._tensorclass import TensorAttrs as TensorAttrs
from tensorgrove._tensorclass._tensorclass import TensorClass as TensorClass
from tensorgrove._tensorclass._tensorclass import is_tensorclass as is_tensorclass
from tensorgrove._tensorclass._tensorclass import tensorclass as tensorclass
from tensorgrove._tensorclass._typed import TypedTensorDict as TypedTensorDict
from tensorgrove._typing import NestedKey as NestedKey
from tensorgrove._values._joining import cat as cat
from tensorgrove._values._joining import dense_stack_tds as dense_stack_tds
from tensorgrove._values._joining import lazy_stack as lazy_stack
from tensorgrove._values._joining import maybe_dense_stack as maybe_dense_stack
from tensorgrove._values._joining import merge_tensordicts as merge_tensordicts
from tensorgrove._values._joining import pad_sequence as pad_sequence
from tensorgrove._values._joining import stack as stack
from tensorgrove._values._mapped_tensor import MemoryMappedTensor as MemoryMappedTensor
from tensorgrove._values._mapped_tensor import _open_mapped_tensor
from tensorgrove._values._packing import PackLayout as PackLayout
from tensorgrove._values._pickling import _unpack
from tensorgrove._values._unbatched import UnbatchedTensor as UnbatchedTensor
from tensorgrove.utils import KEY_SEPARATOR as KEY_SEPARATOR
from tensorgrove.utils import assert_allclose_td as assert_allclose_td
from tensorgrove.utils import assert_close as assert_close
from tensorgrove.utils import is_bool as is_bool
from tensorgrove.utils import is_floating as is_floating
from tensorgrove.utils import is_inexact as is_inexact
from tensorgrove.utils import is_integer as is_integer
from tensorgrove.utils import parse_tensor_dict_string as parse_tensor_dict_string
from tensorgrove.utils import unravel_key_to_tuple as unravel_key_to_tuple

_LOADED_ON_USE = {
    "LazyStackedTensorDictStore": "tensorgrove.store",
    "PersistentTensorDict": "tensorgrove._stores._persistent",
    "TensorClassModuleBase": "tensorgrove.nn",
    "TensorClassModuleWrapper": "tensorgrove.nn",
    "TensorDictParams": "tensorgrove._containers._params_module",
    "TensorDictStore": "tensorgrove.store",
    "as_tensordict_module": "tensorgrove.nn",
}

if typing.TYPE_CHECKING:
    from tensorgrove._containers._params_module import TensorDictParams as TensorDictParams
    from tensorgrove._stores._persistent import PersistentTensorDict as PersistentTensorDict
    from tensorgrove.nn import TensorClassModuleBase as TensorClassModuleBase
    from tensorgrove.nn import TensorClassModuleWrapper as TensorClassModuleWrapper
    from tensorgrove.nn import as_tensordict_module as as_tensordict_module
    from tensorgrove.store import LazyStackedTensorDictStore as LazyStackedTensorDictStore
    from tensorgrove.store import TensorDictStore as TensorDictStore
else:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LOADED_ON_USE})


_moved.install()
_patches.install()
_peer_pickles.allow_in_torch_load(_peer_pickles.NAMES)

__version__ = "0.1.0"


_publish.publish_all(__name__, _new_typed_metadata, _open_mapped_tensor, _unpack)
_publish.publish_all("tensorgrove.utils")
