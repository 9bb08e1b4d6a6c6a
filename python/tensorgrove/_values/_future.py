"""What a save with `return_early` returns."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Sequence
from typing import Any


class TensorDictFuture:
    """A tensordict that `futures` are still writing."""

    def __init__(self, futures: Sequence[concurrent.futures.Future[Any]], resulting_td: Any):
        self.futures = futures
        self.resulting_td = resulting_td

    def result(self) -> Any:
        """Waits for all the writes. Returns the tensordict, or raises the first one's error."""
        concurrent.futures.wait(self.futures)
        for future in self.futures:
            future.result()
        return self.resulting_td
