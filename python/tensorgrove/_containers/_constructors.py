"""`TensorDict`'s constructors, and `to_arrow`, as functions."""

from collections.abc import Mapping
from typing import Any

from tensorgrove import _C
from tensorgrove._containers._collection import Collection, TensorDict
from tensorgrove._typing import DeviceLike, ShapeLike
from tensorgrove._values import _raw

from_any = TensorDict.from_any
from_arrow = TensorDict.from_arrow
from_csv = TensorDict.from_csv
from_json = TensorDict.from_json
from_list = TensorDict.from_list
from_namedtuple = TensorDict.from_namedtuple
from_pandas = TensorDict.from_pandas
from_parquet = TensorDict.from_parquet
from_pytree = TensorDict.from_pytree
from_struct_array = TensorDict.from_struct_array
from_tuple = TensorDict.from_tuple
fromkeys = TensorDict.fromkeys


def from_dict(d: Mapping[Any, Any], **options: Any) -> TensorDict:
    """The same as `TensorDict.from_dict`, which describes the options."""
    return TensorDict.from_dict(d, **options)


def make_tensordict(
    input_dict: Mapping[Any, Any] | TensorDict | None = None,
    batch_size: ShapeLike | None = None,
    device: DeviceLike | None = None,
    auto_batch_size: bool | None = None,
    **kwargs: Any,
) -> TensorDict:
    """`from_dict` of the keywords and of `input_dict`, which wins where both have a key."""
    given: Any = input_dict
    if isinstance(given, _C.Container):
        # Its nested tensordicts are about to get new batch sizes.
        given = _raw.entries(given.copy())
    return from_dict(
        {**kwargs, **(given or {})},
        auto_batch_size=auto_batch_size,
        batch_size=batch_size,
        device=device,
    )


def to_arrow(td: Collection, *, expand: bool = False) -> Any:
    """The same as `td.to_arrow()`."""
    return Collection.to_arrow(td, expand=expand)
