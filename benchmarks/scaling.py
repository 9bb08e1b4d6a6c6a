"""Whether time grows linearly with the number of keys: a ratio of 1 is linear, 10 is quadratic."""

import time
import timeit
from typing import Any

import torch

from tensorgrove import LazyStackedTensorDict, TensorDict
from timing import print_header, print_row

SIZES = (1_000, 10_000)
ROUNDS = 9

# Runs before each timing, since some statements use up what they work on.
SETUP = """
td, empty, stack = TensorDict(source, [4]), TensorDict(batch_size=[4]), LazyStackedTensorDict()
"""

STATEMENTS = {
    "construct": "TensorDict(source, [4])",
    "set one by one": "for key, leaf in source.items(): empty[key] = leaf",
    "clone": "td.clone()",
    "index": "td[1]",
    "flatten_keys": "nested.flatten_keys()",
    "unflatten_keys": "td.unflatten_keys()",
    "select": "td.select(*half)",
    "exclude": "td.exclude(*half)",
    "update": "td.update(reordered)",
    "arithmetic": "td + reordered",
    "stack": "torch.stack([td, reordered])",
    "delete every key": "for key in source: del td[key]",
    "append to a lazy stack": "for member in members: stack.append(member)",
}


def variables(size: int) -> dict[str, Any]:
    source = {f"group {n // 10}.leaf {n}": torch.zeros(4) for n in range(size)}
    return {
        "torch": torch,
        "TensorDict": TensorDict,
        "LazyStackedTensorDict": LazyStackedTensorDict,
        "source": source,
        "half": list(source)[::2],
        "nested": TensorDict(source, [4]).unflatten_keys(),
        "reordered": TensorDict(dict(reversed(source.items())), [4]),
        "members": [TensorDict(x=leaf, batch_size=[4]) for leaf in source.values()],
    }


def main() -> None:
    torch.set_num_threads(1)
    columns = [f"{size:,} keys" for size in SIZES]
    print_header("Scaling, nanoseconds a key", "Work", "Statement", *columns, "Ratio")
    spaces = [variables(size) for size in SIZES]
    for name, statement in STATEMENTS.items():
        timers = [timeit.Timer(statement, SETUP, time.process_time, space) for space in spaces]
        laps = [
            [timer.timeit(1) / size * 1e9 for timer, size in zip(timers, SIZES, strict=True)]
            for _ in range(ROUNDS)
        ]
        few, many = map(min, zip(*laps, strict=True))
        print_row(name, f"`{statement}`", f"{few:.0f}", f"{many:.0f}", f"{many / few:.2f}")


if __name__ == "__main__":
    main()
