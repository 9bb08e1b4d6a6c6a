"""Adds to docstrings what many of them share: the meaning of arguments, and examples.

Hundreds of methods take `dim`, `device` or `in_keys`, so each is explained once, in the text files
here. A section starts with the names that it is for, in brackets: `[add add_]` for functions,
classes or methods of any class, `[Composite.get]` for one class's method, and `[*]` for all that
the file is about. An argument that a docstring lists or mentions in backticks is left as it is.
"""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from tensorgrove import _C

# The file for each package. All other names are about containers.
_TOPICS = {
    **{package: package for package in ("nn", "specs", "envs", "data")},
    "collectors": "envs",
    "datasets": "data",
}
_SECTION = re.compile(r"^\[([\w.*\s]+)\]\n(?=\S)", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\S.*?): (.*(?:\n .*)*)", re.MULTILINE)
_MENTION = re.compile(r"`[^`]*`|^ {4}[\w*, ]+:", re.MULTILINE)
_NAME = re.compile(r"(?<![.\w])\w+")
_ARGS_BLOCK = re.compile(r"^Args:(?:\n {4}.*)+", re.MULTILINE)
_COMPILED_PARAMETER = re.compile(r"(?:\(|, )\*{0,2}(\w+)(?=[:,)])")
_DEFAULT = re.compile(r"= \([^)]*\)|\[[^]]*\]")

_visited: set[tuple[Any, str]] = set()


def _is_first_visit(value: Any, part: str) -> bool:
    """Many functions and classes are reached from several modules, or as bases."""
    is_first = (value, part) not in _visited
    _visited.add((value, part))
    return is_first


def _sections(file: str) -> Iterator[tuple[list[str], str]]:
    parts = _SECTION.split(Path(__file__).with_name(file).read_text("utf-8"))
    return zip(map(str.split, parts[1::2]), parts[2::2], strict=True)


@functools.cache
def arguments(topic: str) -> dict[str, dict[str, str]]:
    """The text of each argument, by the name that takes it."""
    found: dict[str, dict[str, str]] = {}
    for names, body in _sections(f"{topic}.txt"):
        texts = {
            argument: text.replace("\n", "\n    ")
            for listed, text in _ARGUMENT.findall(body)
            for argument in listed.split(", ")
        }
        for name in names:
            found.setdefault(name, {}).update(texts)
    return found


@functools.cache
def examples(topic: str) -> dict[str, str]:
    """A doctest for each of the most used names. It may assume `torch` and `TensorDict`."""
    return {name: body.strip() for (name,), body in _sections(f"{topic}_examples.txt")}


def unexplained(doc: str, parameters: Iterable[str]) -> list[str]:
    """Those of `parameters` that `doc` neither lists under "Args:" nor mentions in backticks."""
    named = {"self", "cls", *_NAME.findall(" ".join(_MENTION.findall(doc)))}
    return [name for name in parameters if name not in named and name[0] != "_"]


def completed(doc: str, parameters: Sequence[str], topic: str, name: str) -> str:
    """`doc`, which is not indented, with what the files have for `name` or `Class.name`."""
    scopes = (name, name.rpartition(".")[2], "*")
    tables = [table for scope in scopes if (table := arguments(topic).get(scope))]
    by_text: dict[str, list[str]] = {}
    for parameter in unexplained(doc, parameters):
        if text := next((table[parameter] for table in tables if parameter in table), None):
            by_text.setdefault(text, []).append(parameter)
    if lines := "".join(f"\n    {', '.join(names)}: {text}" for text, names in by_text.items()):
        block = _ARGS_BLOCK.search(doc)
        doc = doc[: block.end()] + lines + doc[block.end() :] if block else f"{doc}\n\nArgs:{lines}"
    if example := examples(topic).get(name):
        doc += "\n\nExample:\n" + textwrap.indent(example, "    ")
    return doc


def _compiled(function: Any) -> Any:
    """The compiled function that `function` is or stands in for, or None."""
    inner = vars(function).get("_compiled") if type(function) is FunctionType else function
    return inner if type(inner).__name__ in ("nb_func", "nb_method") else None


def _parameters(function: Any) -> Sequence[str]:
    """Their names. `inspect.signature` would take most of the time of an import."""
    if compiled := _compiled(function):
        line = compiled.__doc__.partition("\n")[0].rpartition(" -> ")[0]
        return _COMPILED_PARAMETER.findall(_DEFAULT.sub("", line))
    if signature := getattr(function, "__signature__", None):
        return list(signature.parameters)
    if hasattr(function, "__wrapped__"):
        return _parameters(function.__wrapped__)
    if (code := getattr(function, "__code__", None)) is None:
        return ()
    variadic = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    names: Sequence[str] = code.co_varnames
    return names[: code.co_argcount + code.co_kwonlyargcount + variadic]


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "tensorgrove"


def _complete_function(function: Any, topic: str, name: str, inherited: str | None = None) -> None:
    if not (doc := function.__doc__ or inherited) or not _is_first_visit(function, "docstring"):
        return
    doc = inspect.cleandoc(doc)
    if (whole := completed(doc, _parameters(function), topic, name)) == doc:
        return
    if compiled := _compiled(function):
        _C.set_doc(compiled, whole)
    if type(function) is FunctionType:
        function.__doc__ = whole


def _inherited_doc(cls: type, name: str) -> str | None:
    for base in filter(_is_ours, cls.__mro__[1:]):
        if name in vars(base) and (doc := getattr(base, name).__doc__):
            return str(doc).partition("\n\nExample:")[0]
    return None


def _topic(value: Any, module: str) -> str:
    if isinstance(value, type) and issubclass(value, _C.Container):
        return "containers"
    home = module if value.__module__ == _C.__name__ else value.__module__
    return _TOPICS.get(f"{home}.".split(".")[1], "containers")


def _complete_methods(base: type, public: type, topic: str) -> None:
    for name, member in vars(base).items():
        method = getattr(member, "__func__", member)
        if name[0] != "_" and (type(method) is FunctionType or _compiled(method)):
            inherited = None if method.__doc__ else _inherited_doc(base, name)
            if _is_ours(method):
                _complete_function(method, topic, f"{public.__name__}.{name}", inherited)


def _complete_class(cls: type, module: str, exported: Sequence[type]) -> None:
    bases = list(filter(_is_ours, reversed(cls.__mro__)))
    public = [base for base in bases if "._" not in base.__module__ or base in exported]
    for base in bases:
        if _is_first_visit(base, "methods"):
            # Those of a private base are filed under the most general public class that has them.
            owner = next(it for it in public if base in it.__mro__)
            _complete_methods(base, owner, _topic(owner, module))
    if (doc := vars(cls).get("__doc__")) and _is_first_visit(cls, "docstring"):
        owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        parameters = _parameters(vars(owner)["__init__"]) if _is_ours(owner) else ()
        doc = inspect.cleandoc(doc)
        cls.__doc__ = completed(doc, parameters, _topic(cls, module), cls.__name__)


def complete(module: str, values: Iterable[Any]) -> None:
    """Completes the docstrings of the functions and classes among what `module` exports."""
    if __doc__ is None:
        return  # python -OO
    ours = list(filter(_is_ours, values))
    # Functions come first, since some are static methods too.
    for value in ours:
        if type(value) is FunctionType or _compiled(value):
            _complete_function(value, _topic(value, module), value.__name__)
    classes = [value for value in ours if isinstance(value, type)]
    for cls in classes:
        _complete_class(cls, module, classes)
