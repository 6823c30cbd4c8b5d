"""Which fields of a result can hold a part of the user's data. Each field's type decides.

One number, flag or enum is a figure, and a dataclass is judged field by field. Anything else, such as a text or a list
of numbers, is private until its type is wrapped in `Public`. So a field that nobody thought about stays private.
"""

from dataclasses import MISSING, Field, fields, is_dataclass, replace
from enum import Enum, auto
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


class _Mark(Enum):
    PUBLIC = auto()
    PRIVATE = auto()


Public = Annotated[T, _Mark.PUBLIC]
"""It holds only figures, names from the models, and the places of samples. It never quotes a sample, an answer to one,
or what another program printed about one."""
Private = Annotated[T, _Mark.PRIVATE]
"""Marks numbers that are part of a sample or of an answer, as opposed to a statistic of them."""


def public_part(value: T) -> T:
    """A copy in which every private field is empty, at any depth."""
    part: Any = value
    if isinstance(value, tuple) and value and is_dataclass(value[0]):
        part = tuple(map(public_part, value))
    elif is_dataclass(value) and not isinstance(value, type):
        inner = {each.name: public_part(getattr(value, each.name)) for each in fields(value)}
        part = replace(value, **inner | _blanks(type(value)))
    return cast(T, part)


@cache
def _blanks(kind: type) -> dict[str, Any]:
    """What each of its private fields is set to."""
    plain, marked = get_type_hints(kind), get_type_hints(kind, include_extras=True)
    return {each.name: _blank(each, plain[each.name]) for each in fields(kind) if not _is_public(marked[each.name])}


def _blank(field: Field[Any], hint: Any) -> Any:
    if field.default is not MISSING:
        return field.default
    if field.default_factory is not MISSING:
        return field.default_factory()
    return None if NoneType in _choices(hint) else hint()


def _is_public(hint: Any) -> bool:
    return all(map(_is_public_choice, _choices(hint)))


def _is_public_choice(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        return _Mark.PUBLIC in hint.__metadata__
    if get_origin(hint) is tuple:
        return get_args(hint)[1:] == (...,) and is_dataclass(get_args(hint)[0])
    return isinstance(hint, type) and (issubclass(hint, int | float | Enum | NoneType) or is_dataclass(hint))


def _choices(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
