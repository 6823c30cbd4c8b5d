"""Unique names for the operators and tensors of any format."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from paritop.core.graph import Op, OpFamily

Key = TypeVar("Key", bound=Hashable)


def fresh(name: str, taken: set[str]) -> str:
    """Take this name, or else the first free one like it."""
    chosen, count = name, 0
    while not chosen or chosen in taken:
        chosen = f"{name}#{(count := count + 1)}"
    taken.add(chosen)
    return chosen


def uniquely_named(ops: Iterable[Op]) -> tuple[Op, ...]:
    taken: set[str] = set()
    return tuple(op if (name := fresh(op.name, taken)) == op.name else replace(op, name=name) for op in ops)


class UniqueTensorNames(Generic[Key]):
    """One name for each tensor: its spec's, if it has one. The name of a further spec is an alias."""

    def __init__(self, ports: Iterable[tuple[Key, str]], inner: Iterable[tuple[Key, str]]) -> None:
        self.of: dict[Key, str] = {}
        self.aliases: dict[str, str] = {}
        taken: set[str] = set()
        for key, name in ports:
            if key not in self.of:
                self.of[key] = fresh(name, taken)
            elif name not in taken:
                self.aliases[fresh(name, taken)] = self.of[key]
        for key, name in inner:
            if key not in self.of:
                self.of[key] = fresh(name, taken)
        self.keys = {name: key for key, name in self.of.items()}

    def copies(self) -> list[Op]:
        return [
            Op(
                name=alias,
                type="Identity",
                kind="identity",
                family=OpFamily.CAST,
                operands=(name,),
                inputs=(name,),
                outputs=(alias,),
            )
            for alias, name in self.aliases.items()
        ]
