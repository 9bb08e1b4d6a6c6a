"""`TensorDict`'s methods for tables, as functions."""

from typing import Any

from tensorgrove._containers._collection import Collection, TensorDict

from_arrow = TensorDict.from_arrow
from_csv = TensorDict.from_csv
from_json = TensorDict.from_json
from_pandas = TensorDict.from_pandas
from_parquet = TensorDict.from_parquet


def to_arrow(td: Collection, *, expand: bool = False) -> Any:
    """The same as `td.to_arrow()`."""
    return Collection.to_arrow(td, expand=expand)
