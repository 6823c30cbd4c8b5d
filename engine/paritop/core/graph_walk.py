"""Following values through a graph."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from paritop.core.graph import Op, OpFamily

Key = TypeVar("Key", bound=Hashable)


def ordered(roots: Iterable[Key], sources: Callable[[Key], Iterable[Key]]) -> list[Key]:
    """The roots and all that they depend on, in topological order."""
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


def data_path(ops: Sequence[Op], inputs: Iterable[str], outputs: Iterable[str]) -> list[Op]:
    """The operators that carry values from the inputs, or from noise, to the outputs, each after those that it reads.

    Their `inputs` and `outputs` are cut down to the tensors on that path, so they hold no constants and no shapes.
    """
    writers = {name: at for at, op in enumerate(ops) for name in op.outputs}
    varying, carriers = set(inputs), []
    for at in ordered(range(len(ops)), lambda at: (writers[name] for name in ops[at].inputs if name in writers)):
        reads = tuple(name for name in ops[at].inputs if name in varying)
        if reads or ops[at].family is OpFamily.RANDOM:
            varying.update(ops[at].outputs)
            carriers.append((ops[at], reads))
    needed, kept = set(outputs), []
    for op, reads in reversed(carriers):
        if results := tuple(name for name in op.outputs if name in needed):
            needed.update(reads)
            kept.append(replace(op, inputs=reads, outputs=results))
    return kept[::-1]
