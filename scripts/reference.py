"""Prints docs/reference.md, from the docstrings of every public name.

The page must be the same on every Python and torch, so it quotes no text or annotation of theirs.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

# A name is listed under the first module that exports it. Other public modules follow these.
FIRST = (
    "",
    ".nn",
    ".nn.distributions",
    ".specs",
    ".envs.transforms",
    ".envs",
    ".collectors",
    ".data",
    ".utils",
)
# nanobind starts a docstring with a line of this form for each overload.
COMPILED_SIGNATURE = re.compile(r"^(\w*\(.*\)) -> .*\n*", re.MULTILINE)
RECEIVER = re.compile(r"^(self|cls)(=None)?(, /)?(, |$)")
PLAIN_TYPES = (type(None), bool, int, float, str)


class Entry(NamedTuple):
    name: str
    value: Any
    text: str
    members: tuple["Entry", ...] = ()


def modules_in(package: ModuleType) -> Iterator[ModuleType]:
    yield package
    for name in sorted(
        found.name for found in pkgutil.iter_modules(getattr(package, "__path__", []))
    ):
        if not name.startswith("_"):
            yield from modules_in(importlib.import_module(f"{package.__name__}.{name}"))


def public_modules() -> list[ModuleType]:
    first = [importlib.import_module(f"tensorgrove{name}") for name in FIRST]
    return [m for m in dict.fromkeys([*first, *modules_in(first[0])]) if hasattr(m, "__all__")]


def is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").partition(".")[0] == "tensorgrove"


def prose(value: Any) -> str:
    return inspect.cleandoc(COMPILED_SIGNATURE.sub("", value.__doc__ or ""))


def members_of(cls: type) -> dict[str, Entry]:
    """Its public methods and properties. One with no docstring has that of what it overrides."""
    members: dict[str, Entry] = {}
    fields = getattr(cls, "__dataclass_fields__", ())
    for base in reversed(cls.__mro__):
        for name, member in vars(base).items():
            value = getattr(member, "__func__", member)
            if name.startswith("_") or name in fields or isinstance(value, type):
                continue
            if getattr(value, "__wrapped__", ...) is getattr(base.__base__, name, None):
                continue  # its base's method, behind a check
            if callable(value) or isinstance(value, property):
                if not is_ours(base):
                    members[name] = Entry(name, None, f"As for `{base.__name__}`.")
                    continue
                inherited = members[name].text if name in members else ""
                members[name] = Entry(name, value, prose(value) or inherited)
    return {name: entry for name, entry in sorted(members.items()) if entry.value is not None}


def public_bases(cls: type, exported: list[Any]) -> list[type]:
    """The nearest of its bases that have entries of their own."""
    bases = [base for base in cls.__mro__[1:] if any(base is value for value in exported)]
    return [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]


def link(heading: str) -> str:
    return f"[`{heading}`](#{heading.lower().replace('.', '')})"


def class_entry(name: str, cls: type, exported: list[Any]) -> Entry:
    """With the members that say something that those of its public bases do not."""
    bases = public_bases(cls, exported)
    said = {(m.name, m.text) for base in bases for m in members_of(base).values()}
    text = inspect.cleandoc(vars(cls).get("__doc__") or "")
    if text.startswith(f"{cls.__name__}("):
        text = ""  # What a dataclass or a named tuple has in place of none.
    if bases and text:
        text += f"\n\nDerives from {' and '.join(link(base.__name__) for base in bases)}."
    members = [m for m in members_of(cls).values() if (m.name, m.text) not in said]
    return Entry(name, cls, text, tuple(members))


def catalogue() -> dict[ModuleType, list[Entry]]:
    """Our public functions and classes, each once. Type aliases and torch's names are left out."""
    modules = public_modules()
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    found: dict[ModuleType, list[Entry]] = {}
    seen = set()
    for module in modules:
        for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
            value = getattr(module, name)
            if callable(value) and is_ours(value) and (name, value) not in seen:
                seen.add((name, value))
                found.setdefault(module, []).append(
                    class_entry(name, value, exported)
                    if isinstance(value, type)
                    else Entry(name, value, prose(value))
                )
    return found


def parameters(value: Any, is_method: bool = False) -> str:
    """With no annotations and only plain defaults, which print alike in every Python."""
    if isinstance(value, type):
        owner = next(base for base in value.__mro__ if "__init__" in vars(base))
        return parameters(vars(owner)["__init__"], is_method=True) if is_ours(owner) else ""
    if isinstance(value, property):
        return ""
    if compiled := COMPILED_SIGNATURE.match(value.__doc__ or ""):
        source = compiled[1][compiled[1].index("(") :]
    else:
        signature = inspect.signature(value)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        bare = [p if is_plain(p.default) else p.replace(default=...) for p in bare]
        source = str(inspect.Signature(bare))
    (function,) = ast.parse(f"def f{source}: pass").body
    assert isinstance(function, ast.FunctionDef)
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = ast.unparse(function.args).replace("Ellipsis", "...")
    return f"({RECEIVER.sub('', text) if is_method else text})"


def is_plain(default: Any) -> bool:
    if isinstance(default, tuple):
        return all(map(is_plain, default))
    return default is inspect.Parameter.empty or type(default) in PLAIN_TYPES


def as_markdown(text: str) -> str:
    """Lines are joined, and the items under "Args:" and its kin become a list."""
    text, _, example = text.partition("\n\nExample:\n")
    if example:
        code, _, after = example.partition("\n\n")
        parts = (as_markdown(text), f"```python\n{textwrap.dedent(code)}\n```", after)
        return "\n\n".join(filter(None, parts))
    text = re.sub(r"\n {5,}", " ", text)
    text = re.sub(r"\n {4}([\w*, ]+):", r"\n- `\1`:", text)
    return re.sub(r"(?<!\n)\n(?![\n-]) *", " ", text).replace("Args:\n", "")


def list_item(member: Entry) -> str:
    text, fence, example = as_markdown(member.text).partition("\n\n```")
    text = re.sub(r"\n+(?=-)", "\n  ", text).replace("\n\n", " ")
    text += textwrap.indent(fence + example, "  ")
    return f"- `{member.name}{parameters(member.value, is_method=True)}`: {text}"


def page() -> str:
    parts = [
        "# Reference",
        "Every public function and class. `make docs` generates this page from the docstrings, and "
        "`help()` adds the types. A class lists only the members that its base does not: those "
        f"of every container are under {link('TensorCollection')}, and those of every environment "
        f"under {link('EnvBase')}.",
    ]
    entries = catalogue()
    parts.append(", ".join(link(module.__name__) for module in entries))
    for module in entries:
        parts += [f"## {module.__name__}", as_markdown(prose(module))]
        for name, value, text, members in entries[module]:
            parts += [f"### {name}", f"`{name}{parameters(value)}`", as_markdown(text)]
            if members:
                parts += ["Members:", "\n".join(map(list_item, members))]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(page())
