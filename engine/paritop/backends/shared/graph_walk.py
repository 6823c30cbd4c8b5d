"""Following values through a graph of any format."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from paritop.core.graph import FloatType, Op, OpFamily, OpNumerics

Key = TypeVar("Key", bound=Hashable)


def ordered(roots: Iterable[Key], sources: Callable[[Key], Iterable[Key]]) -> list[Key]:
    """The roots and all that they come from, each after its sources."""
    found: list[Key] = []
    seen: set[Key] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        key, ready = pending.pop()
        if ready:
            found.append(key)
        elif key not in seen:
            seen.add(key)
            pending += [(key, True), *((source, False) for source in reversed(list(sources(key))))]
    return found


def trimmed(ops: Sequence[Op], inputs: Iterable[str], outputs: Iterable[str]) -> list[Op]:
    """The operators that carry values from the inputs to the outputs, in order and under unique names.

    `ops` list every tensor whose values they read, constants too.
    """
    writers = {name: at for at, op in enumerate(ops) for name in op.outputs}
    varying, carriers = set(inputs), []
    for at in ordered(range(len(ops)), lambda at: (writers[name] for name in ops[at].inputs if name in writers)):
        if reads := tuple(name for name in ops[at].inputs if name in varying):
            varying.update(ops[at].outputs)
            carriers.append(replace(ops[at], inputs=reads))
    needed, kept = set(outputs), []
    for op in reversed(carriers):
        if results := tuple(name for name in op.outputs if name in needed):
            needed.update(op.inputs)
            kept.append(replace(op, outputs=results))
    taken: set[str] = set()
    return [replace(op, name=fresh(op.name, taken)) for op in reversed(kept)]


def fresh(name: str, taken: set[str]) -> str:
    """Take this name, or else the first free one like it."""
    chosen, count = name, 0
    while not chosen or chosen in taken:
        chosen = f"{name}#{(count := count + 1)}"
    taken.add(chosen)
    return chosen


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
        exact = OpNumerics(arithmetic=FloatType.FP32)
        return [
            Op(name=alias, type="Identity", family=OpFamily.CAST, inputs=(name,), outputs=(alias,), numerics=exact)
            for alias, name in self.aliases.items()
        ]
