"""Inputs of the sweep that no fast path was written for, made with any library's classes."""

from collections.abc import Callable
from typing import Any

import torch

FLOATS = (torch.float32, torch.float64, torch.bfloat16)


def uneven(lib: Any, rows: int, keys: int = 3, dtypes: tuple[torch.dtype, ...] = FLOATS) -> Any:
    """Leaves of several dtypes and odd widths, some of them transposed, down to six levels."""
    td = lib.TensorDict(x=torch.rand(rows, 2, 2), batch_size=[rows, 2])
    for n in range(keys):
        td[f"leaf{n}"] = torch.rand(2, 2, rows).permute(2, 1, 0)
        deep = torch.rand(rows, 2, 3 + n % 5 * 2).to(dtypes[n % len(dtypes)])
        td[(f"group{n // 9}", *"abcd"[: n % 3 * 2], f"deep{n}")] = deep
    return td


def with_text(lib: Any, rows: int) -> Any:
    td = uneven(lib, rows, dtypes=(torch.int64, torch.bool, torch.uint8))
    td["text"] = lib.NonTensorStack.from_list([[f"é {n}", f"a, {n}"] for n in range(rows)])
    return td.set_non_tensor("note", "one for all rows")


def as_class(lib: Any, td: Any) -> Any:
    fields = type("Fields", (), {"__annotations__": dict.fromkeys(td.keys(), Any)})
    return lib.tensorclass(fields).from_tensordict(td)


def steps(lib: Any, *shape: int) -> Any:
    """Transitions, in episodes of uneven lengths."""
    done = torch.rand(*shape, 1, generator=torch.Generator().manual_seed(0)) < 0.04
    done[..., -1, :] = True

    def state() -> dict[str, Any]:
        nested = {"b": {"id": torch.randint(9, shape), "map": torch.rand(*shape, 5, 3).mT}}
        return {"obs": torch.rand(*shape, 11), "state_value": torch.rand(*shape, 1), "a": nested}

    flags = {"done": done, "terminated": done.clone(), "truncated": torch.zeros_like(done)}
    after = {**state(), **flags, "reward": torch.rand(*shape, 1)}
    return lib.TensorDict({**state(), "action": torch.rand(*shape, 3), "next": after}, shape)


def toy(lib: Any, *shape: int) -> Any:
    """An environment whose simulator costs next to nothing."""

    class Toy(lib.EnvBase):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(batch_size=shape)
            specs = {
                "obs": lib.Unbounded((*shape, 7)),
                ("a", "b", "wide"): lib.Bounded(-1, 1, (*shape, 3, 1), dtype=torch.float64),
                "pixels": lib.Bounded(0, 255, (*shape, 21, 33, 3), dtype=torch.uint8),
                "image": lib.Bounded(0, 1, (*shape, 3, 21, 33)),
                "legal": lib.Binary(5, (*shape, 5), dtype=torch.bool),
            }
            self.observation_spec = lib.Composite(specs, shape=shape)
            self.action_spec = lib.Categorical(5, shape)
            self.reward_spec = lib.Unbounded((*shape, 1))
            self.first = self.observation_spec.rand().update(self.full_done_spec.zero())
            self.first["legal"].fill_(True)

        def _reset(self, td: Any = None, **_: Any) -> Any:
            return self.first.copy()

        def _step(self, td: Any) -> Any:
            return self.first.copy().set("reward", torch.ones(*shape, 1))

        def _set_seed(self, seed: int) -> None:
            pass

    return Toy()


MAKERS: list[Callable[..., Any]] = [uneven, with_text, as_class, steps, toy]
