"""Signatures of compiled functions, and the errors for calls that do not fit them.

No call that succeeds runs any of this.
"""

import ast
import contextlib
import difflib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

# NumPy's words for torch's, which are too far apart to pass for misspellings.
_SYNONYMS = {"axis": "dim", "axes": "dims", "sep": "separator"}
# nanobind gives a mismatch of arguments no class of its own.
_MISMATCH = "(): incompatible function arguments."


def add_note(error: BaseException, note: str) -> None:
    """Adds a line under the error's message."""
    if hasattr(error, "add_note"):
        with contextlib.suppress(AttributeError):  # a frozen dataclass
            error.add_note(note)
    elif len(error.args) == 1 and isinstance(text := error.args[0], str):
        error.args = (f"{text}\n{note}",)  # Notes came with Python 3.11.


def guess(keyword: str, known: Iterable[str]) -> str:
    """A sentence that names the one of `known` that `keyword` was meant to be, or no text."""
    near = difflib.get_close_matches(_SYNONYMS.get(keyword, keyword), list(known), 1, cutoff=0.7)
    return f' Did you mean "{near[0]}"?' if near else ""


def note_misspelt(error: TypeError, cls: type, keywords: Iterable[str]) -> None:
    """If `error` refuses a keyword that is nearly one of the class's own, names that one."""
    known = [
        name
        for base in cls.__mro__
        if inspect.isfunction(init := vars(base).get("__init__"))
        for name in _keywords(inspect.signature(init))
    ]
    for keyword in keywords:
        is_refused = keyword not in known and repr(keyword) in str(error)
        if is_refused and "Did you mean" not in str(error) and (hint := guess(keyword, known)):
            add_note(error, f'{cls.__name__} has no argument "{keyword}".{hint}')


def unknown_keyword(function: str, keyword: str, known: Sequence[str]) -> TypeError:
    """The error for `keyword`. It keeps its parts, so that `reword` can add to `known`."""
    error = TypeError(_unknown(function, keyword, known))
    vars(error)["_unknown_keyword"] = function, keyword, known
    return error


def _unknown(function: str, keyword: str, known: Sequence[str]) -> str:
    known = list(dict.fromkeys(known))
    hint = guess(keyword, known) or f" It takes {', '.join(known) or 'none'}."
    return f'{function}: unexpected keyword argument "{keyword}".{hint}'


class _Annotation(str):
    """Prints without quotes."""

    __repr__ = str.__str__


def _annotation(node: ast.expr | None) -> Any:
    if node is None:
        return Parameter.empty
    text = re.sub(r"\b(collections\.abc|tensorgrove(\._\w+)?|typing)\.", "", ast.unparse(node))
    return _Annotation(text.replace("object | None", "object").replace("Container", "TensorDict"))


def _parse(text: str, defaults: Sequence[Any] | None) -> Signature:
    """From nanobind's `def f(a: int = \\0)`, in which each number stands for one of `defaults`."""
    (function,) = ast.parse(re.sub(r"\\=?(\d+)", r"\1", text) + ": ...").body
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    kinds: list[tuple[Any, Sequence[ast.arg | None]]] = [
        (Parameter.POSITIONAL_ONLY, given.posonlyargs),
        (Parameter.POSITIONAL_OR_KEYWORD, given.args),
        (Parameter.VAR_POSITIONAL, [given.vararg]),
        (Parameter.KEYWORD_ONLY, given.kwonlyargs),
        (Parameter.VAR_KEYWORD, [given.kwarg]),
    ]
    positional = reversed(given.posonlyargs + given.args)
    numbers = {
        **dict(zip(positional, reversed(given.defaults), strict=False)),
        **dict(zip(given.kwonlyargs, given.kw_defaults, strict=True)),
    }

    def default_of(argument: ast.arg) -> Any:
        if (node := numbers.get(argument)) is None:
            return Parameter.empty
        value = ast.literal_eval(node)
        return defaults[value] if defaults and isinstance(value, int) else value

    parameters = [
        Parameter(one.arg, kind, default=default_of(one), annotation=_annotation(one.annotation))
        for kind, arguments in kinds
        for one in filter(None, arguments)
    ]
    return Signature(parameters, return_annotation=_annotation(function.returns))


def signature_of(function: Any) -> Signature:
    """What `inspect.signature` gives for a compiled function, or for such a method of an object."""
    text, _, defaults = function.__nb_signature__[0]
    signature = _parse(text, defaults)
    if not hasattr(function, "__self__"):
        return signature
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _surely_fits(value: Any, parameter: Parameter) -> bool:
    if parameter.annotation is Parameter.empty:
        return True
    allowed = set(parameter.annotation.split(" | "))
    if value is None:
        return "None" in allowed or parameter.default is None
    classes = {base.__name__.replace("Container", "TensorDict") for base in type(value).__mro__}
    return bool({name.rpartition(".")[2] for name in allowed} & {*classes, "Any"})


def _mismatch(
    name: str, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str:
    parameters = signature.parameters
    if not any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        for keyword in kwargs:
            if keyword not in _keywords(signature):
                return _unknown(name, keyword, _keywords(signature))
    shown = [one.replace(annotation=one.empty) for one in parameters.values() if one.name != "self"]
    usage = f"Call it as {name}{Signature(shown)}."
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        return f"{name}: {error}. {usage}"
    # nanobind does not say which argument it refused, so all are named that it may have.
    suspects = [
        f"{key} must be {parameters[key].annotation}, got {type(value).__name__}"
        for key, value in bound.arguments.items()
        if not _surely_fits(value, parameters[key])
    ]
    if not suspects:
        return f"{name}: an argument is None or out of range, where it cannot be. {usage}"
    return f"{name}: {', or '.join(suspects)}"


def _keywords(signature: Signature) -> list[str]:
    kinds = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    return [key for key, one in signature.parameters.items() if one.kind in kinds and key != "self"]


def reword(error: TypeError, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Makes `error` say what is wrong with a call of a compiled function, if the call was wrong."""
    if parts := vars(error).pop("_unknown_keyword", None):
        name, keyword, known = parts
        error.args = (_unknown(name, keyword, [*_keywords(inspect.signature(function)), *known]),)
    elif str(error).startswith(function.__name__ + _MISMATCH):
        if len(function.__nb_signature__) > 1:
            return  # With overloads, nanobind's list of them is the answer.
        name = function.__name__ or "the property"
        error.args = (_mismatch(name, inspect.signature(function), args, kwargs),)
