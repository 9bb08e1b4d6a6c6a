"""Reads the `repr` of a tensordict back, in its compact or its detailed form."""

from __future__ import annotations

import re
from typing import Any, NoReturn

import torch

from tensorgrove._containers._collection import TensorDict

_START = r"\w+\(\s*(?=batch_size=|device=|stack_dim=|fields=|\w+=\w+\(|\w+=None)"
_DEVICE = r"(\w+(?::\d+)?)"
_SHORTENINGS = (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


def _dtypes() -> dict[str, torch.dtype]:
    """The dtypes under their long and their short names."""
    found = {}
    for dtype in vars(torch).values():
        if isinstance(dtype, torch.dtype):
            name = str(dtype).removeprefix("torch.")
            found[name] = dtype
            for long, short in _SHORTENINGS:
                name = name.replace(long, short)
            found[name] = dtype
    return found


class _Parser:
    def __init__(self, text: str, position: int) -> None:
        self.text = text
        self.position = position
        self.dtypes = _dtypes()

    def accept(self, pattern: str) -> re.Match[str] | None:
        match = re.compile(rf"\s*(?:{pattern})").match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        return self.accept(pattern) or self.fail(what)

    def fail(self, what: str) -> NoReturn:
        start = len(self.text) - len(self.text[self.position :].lstrip())
        line = self.text.count("\n", 0, start) + 1
        found = self.text[start : start + 60].partition("\n")[0]
        raise ValueError(f"parse_tensor_dict_string: expected {what} on line {line}, not {found!r}")

    def sizes(self) -> list[int]:
        is_long = self.accept(r"torch\.Size\(")
        match = self.expect(r"\[\s*(\d+(?:\s*,\s*\d+)*)?\s*\]", "sizes that are all known")
        if is_long:
            self.expect(r"\)", '")"')
        return [int(size) for size in re.findall(r"\d+", match[0])]

    def device(self) -> torch.device | None:
        start, name = self.position, self.expect(_DEVICE, "a device")[1]
        try:
            return None if name == "None" else torch.device(name)
        except RuntimeError:
            self.position = start
            self.fail("a device")

    def dtype(self) -> torch.dtype:
        start, name = self.position, self.expect(r"(?:torch\.)?(\w+)", "a tensor or a level")[1]
        if name not in self.dtypes:
            self.position = start
            self.fail("a tensor or a level")
        return self.dtypes[name]

    def call(self) -> Any:
        """`Name(...)`, after its opening bracket: a tensor or a whole container."""
        found: dict[str, Any] = {}
        entries: dict[str, Any] = {}
        while not self.accept(r"\)"):
            name = self.expect(r"(\w+)=", 'a keyword or ")"')[1]
            if name in ("shape", "batch_size"):
                found[name] = self.sizes()
            elif name in ("device", "dtype"):
                found[name] = self.device() if name == "device" else self.dtype()
            elif name == "fields":
                entries = self.fields(found.get("batch_size"), found.get("device"))
            elif name == "exclusive_fields":
                self.expect(r"\{\s*\}", "no exclusive fields")
            elif not self.accept(r"(?:True|False|None|\d+)\b"):
                entries[name] = self.value(None, None)
            self.accept(",")
        if "shape" in found and "dtype" in found:
            return torch.zeros(found["shape"], dtype=found["dtype"], device=found.get("device"))
        if "batch_size" not in found:
            self.fail("a batch size, or a shape and a dtype, before this")
        return TensorDict(entries, found["batch_size"], found.get("device"))

    def fields(self, batch: list[int] | None, device: torch.device | None) -> dict[str, Any]:
        entries = {}
        self.expect(r"\{", '"{"')
        while not self.accept(r"\}"):
            # A key may hold anything, so it ends at the first colon that a value follows.
            key = self.expect(r"([^\n]*?): +(?=\w*[\[{(]|\w+ *[,}])", 'a key or "}"')[1]
            # A tensorclass prints the fields that it has no entry for.
            if not self.accept(r"None\b"):
                entries[key] = self.value(batch, device)
            self.expect(r",|(?=\})", '"," or "}"')
        return entries

    def value(self, batch: list[int] | None, device: torch.device | None) -> Any:
        """One entry. The compact form leaves out the batch size and device of its parent."""
        if self.accept(r"(?!NonTensor|MetaData)\w+\("):
            return self.call()
        if batch is None:
            self.fail("a tensor or a level, under a known batch size,")
        if self.accept(r"\w*(?=(?:\[[\d,\s]*\])?\{)"):
            batch = batch + (self.sizes() if self.accept(r"(?=\[)") else [])
            return TensorDict(self.fields(batch, device), batch, device)
        dtype, shape = self.dtype(), batch + self.sizes()
        return torch.zeros(shape, dtype=dtype, device=self.device() if self.accept("@") else device)


def parse_tensor_dict_string(s: str) -> Any:
    """A tensordict of zeros with the keys, shapes, dtypes and devices that a `repr` shows.

    Text around the `repr` is ignored. Lazy stacks and tensorclasses come back as plain tensordicts.

    Raises:
        ValueError: if there is no `repr`, or it has non-tensor data or sizes that vary.
    """
    start = re.search(_START, s)
    if start is None:
        raise ValueError(f"parse_tensor_dict_string: there is no tensordict in {s[:60]!r}")
    return _Parser(s, start.end()).call()
