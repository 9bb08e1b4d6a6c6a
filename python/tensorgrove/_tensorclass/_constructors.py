"""The `__init__` of a tensorclass: generated from its fields, or wrapped around its author's."""

import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING
from inspect import Parameter
from typing import Any, NoReturn

from tensorgrove._containers._collection import Collection
from tensorgrove._tensorclass._body import init_vars, overrides

# What a constructor takes beside the fields, unless a field has the name.
_HEADER = ("batch_size", "device", "names")
_KEYWORDS = (*_HEADER, "lock")
_MANY_FIELDS = 48

# Helpers start with "__", as no field can: Python mangles such names in a class body.
_TEMPLATE = """
def __init__(__self, {parameters}, **__unknown):
    if __unknown:
        __refuse(__class, *__unknown)
    {defaults}
    if {at_once}:
        __self._initialise_fields(({values}), {header})
    else:
        __assign(__self, {{{named_values}}}, {header})
    {post_init}
    if {lock}:
        __Collection.lock_(__self)
"""


class _Factory:
    def __repr__(self) -> str:
        return "<factory>"


_FACTORY = _Factory()


def refuse_unknown(cls: Any, name: str, *others: str) -> NoReturn:
    fields = [field.name for field in dataclasses.fields(cls)]
    guess = "".join(f' Did you mean "{n}"?' for n in difflib.get_close_matches(name, fields, 1))
    names = ", ".join(f'"{unknown}"' for unknown in (name, *others))
    raise AttributeError(f"{cls.__name__} has no field {names}; its fields are {fields}.{guess}")


def set_header(self: Any, batch_size: Any, device: Any, names: Any) -> None:
    """Sets those of the batch size, device and names that are given, and keeps the fields."""
    if batch_size is None and device is None and names is None:
        return
    entries = self._entries
    self._initialise_fields(
        tuple(entries.get(name, NotImplemented) for name in self._field_names),
        self._batch if batch_size is None else batch_size,
        self._device if device is None else device,
        self._names if names is None else names,
    )


def _assign(self: Any, values: Mapping[str, Any], batch_size: Any, device: Any, names: Any) -> None:
    set_header(self, batch_size, device, names)
    assign = object.__setattr__ if self._frozen else setattr
    for name, value in values.items():
        assign(self, name, value)


def _parameter(field: "dataclasses.Field[Any]") -> Parameter:
    if field.default_factory is not MISSING:
        default: Any = _FACTORY
    elif field.default is not MISSING:
        default = field.default
    else:
        default = Parameter.empty if field.init else None
    by_name = field.kw_only or not field.init
    kind = Parameter.KEYWORD_ONLY if by_name else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(field.name, kind, default=default, annotation=field.type)


def _with_keywords(parameters: list[Parameter], keywords: tuple[str, ...]) -> list[Parameter]:
    taken = {parameter.name for parameter in parameters}
    added = [Parameter(k, Parameter.KEYWORD_ONLY, default=None) for k in keywords if k not in taken]
    return sorted([*parameters, *added], key=lambda parameter: parameter.kind)


def _signature(cls: Any, parameters: list[Parameter]) -> inspect.Signature:
    """What `inspect` shows. As in tensordict, `lock` is left out."""
    try:
        return inspect.Signature(_with_keywords(parameters, _HEADER), return_annotation=None)
    except ValueError as error:
        raise TypeError(f"{cls.__name__}: {error} among {[p.name for p in parameters]}") from None


def _spelled(parameters: list[Parameter]) -> str:
    # Dynamo can read only literal defaults off a constructor, so the body looks up the others.
    literals = {p.name: "None" if p.default is None else "NotImplemented" for p in parameters}
    spelled = [
        p.name if p.default is p.empty else f"{p.name}={literals[p.name]}" for p in parameters
    ]
    positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if len(positional) < len(parameters):
        spelled.insert(len(positional), "*")
    return ", ".join(spelled)


def _source(cls: Any, own: list[Parameter]) -> str:
    """`_TEMPLATE`, filled in for a class whose fields and InitVars are `own`."""
    fields, passed_on = cls._field_names, init_vars(cls.__dataclass_fields__)
    defaults = {
        p.name: f"__factory_{p.name}()" if p.default is _FACTORY else f"__default_{p.name}"
        for p in own
        if p.default is not p.empty and p.default is not None
    }
    *header, lock = ("None" if any(p.name == k for p in own) else k for k in _KEYWORDS)
    one_by_one = overrides(cls, "__setattr__") or overrides(cls, "set")
    # Through `super().__init__`, the instance has other fields, and its own `__init__` goes on.
    outermost = "__type(__self) is __class"
    locks = outermost if cls._frozen else "False"
    if lock != "None":
        locks = f"({locks} if lock is None else lock)" if cls._frozen else lock
    return _TEMPLATE.format(
        parameters=_spelled(_with_keywords(own, _KEYWORDS)),
        defaults="\n    ".join(f"if {n} is NotImplemented: {n} = {v}" for n, v in defaults.items()),
        at_once="False" if one_by_one else outermost,
        values="".join(f"{name}, " for name in fields),
        named_values=", ".join(f"{name!r}: {name}" for name in fields),
        header=", ".join(header),
        post_init=f"__self.__post_init__({', '.join(passed_on)})" * hasattr(cls, "__post_init__"),
        lock=locks,
    )


def generated_init(cls: Any) -> Callable[..., None]:
    """A plain function of the fields, which stores them all in one compiled call."""
    declared, fields = cls.__dataclass_fields__, cls._field_names
    passed_on = init_vars(declared)
    own = [_parameter(f) for name, f in declared.items() if name in fields or name in passed_on]
    signature = _signature(cls, [Parameter("__self", Parameter.POSITIONAL_ONLY), *own])
    made = [p.name for p in own if p.default is _FACTORY]
    # It has no `__name__`: torch 2.11's Dynamo would seek these in the module of that name.
    scope: dict[str, Any] = {
        "__class": cls,
        "__type": type,
        "__refuse": refuse_unknown,
        "__assign": _assign,
        "__Collection": Collection,
        **{f"__default_{p.name}": p.default for p in own},
        **{f"__factory_{name}": declared[name].default_factory for name in made},
    }
    exec(compile(_source(cls, own), f"<{cls.__qualname__}.__init__>", "exec"), scope)
    init: Any = scope["__init__"]
    init.__module__ = cls.__module__
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    init.__annotations__ = {**{p.name: p.annotation for p in own}, "return": None}
    init.__signature__ = signature
    names = [p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD]
    return _passing_by_position(init, names) if len(names) > _MANY_FIELDS else init


def _passing_by_position(init: Callable[..., None], names: list[str]) -> Callable[..., None]:
    """CPython searches all parameters for each keyword, which is quadratic in the fields."""

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        values = list(args)
        for name in names[len(args) :]:
            if name not in kwargs:
                break
            values.append(kwargs.pop(name))
        init(self, *values, **kwargs)

    return __init__


def noting_none(set_entry: Callable[..., Any]) -> Callable[..., Any]:
    """A `set` that tells a running `__init__` of fields set to None, which leave no entry."""

    @functools.wraps(set_entry)
    def set(self: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
        if self._set_in_init is not None:
            self._set_in_init.append(key)
        return set_entry(self, key, *args, **kwargs)

    return set


def _fill_defaults(self: Any, assigned: list[Any]) -> None:
    cls, entries = type(self), self._entries
    for name in cls._field_names:
        if name in entries or name in assigned:
            continue
        field = cls.__dataclass_fields__[name]
        if field.default_factory is not MISSING:
            self._set_field(name, field.default_factory())
        elif field.default is not MISSING:
            self._set_field(name, field.default)
        elif field.init:
            raise TypeError(f'{cls.__name__}.__init__ did not set the required field "{name}"')


def wrapped_init(cls: Any, init: Callable[..., None]) -> Callable[..., None]:
    """A user's `init` that also takes `_KEYWORDS`, and whose unset fields get their defaults."""
    parameters = list(inspect.signature(init).parameters.values())
    wanted = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    keywords = [keyword for keyword in _KEYWORDS if keyword not in cls.__expected_keys__]

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        given = {k: kwargs.get(k) if k in wanted else kwargs.pop(k, None) for k in keywords}
        set_header(self, given.get("batch_size"), given.get("device"), given.get("names"))
        lock = given.get("lock")
        if type(self) is not cls:
            init(self, *args, **kwargs)
        else:
            assigned: list[Any] = []
            object.__setattr__(self, "_set_in_init", assigned)
            init(self, *args, **kwargs)
            object.__setattr__(self, "_set_in_init", None)
            lock = self._locked or (cls._frozen if lock is None else lock)
            if self._locked:
                Collection.unlock_(self)
            _fill_defaults(self, assigned)
        if lock:
            Collection.lock_(self)

    __init__.__signature__ = _signature(cls, parameters)  # type: ignore[attr-defined]
    return __init__
