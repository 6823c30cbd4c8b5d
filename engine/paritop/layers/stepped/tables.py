"""The tables that a converter works out once, and a source on every run: RoPE's cosines and sines, and causal masks."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paritop.core.mapped_arrays import ArrayReader
from paritop.core.tensors import Array
from paritop.core.watching import Modules
from paritop.layers.constants.stored import StoredConstant
from paritop.results import Finding, FindingKind
from paritop.verdict import limits

_ANGLE_ROUNDOFF = 2.0**-20
"""The relative error of a RoPE angle: a power for its frequency, times a position, both in float32."""
_CORNER = 8


class Rope(NamedTuple):
    """One set of rotary position frequencies that the source uses."""

    parameter: str
    frequencies: Array
    scale: float
    length: int
    """How many positions it serves."""


class TableMatch(NamedTuple):
    parameter: str
    exact: Array | None
    """The table before rounding, if it is right."""
    finding: Finding | None


def ropes_of(source: Modules) -> list[Rope]:
    config, read, found = source.text_config, ArrayReader(), []
    longest, settings = config.get("max_position_embeddings") or 0, config.get("rope_parameters") or {}
    for name in (each for each in source.parameters if each.endswith("inv_freq") and "original" not in each):
        # After a long context, transformers has overwritten `inv_freq`.
        first = name.replace("inv_freq", "original_inv_freq")
        own = read(source.parameters.get(first, source.parameters[name])).astype(np.float32)
        scale = source.attributes.get(name.removesuffix("inv_freq") + "attention_scaling", 1)
        if "long_factor" in settings:
            found.append(Rope(name, own * settings["short_factor"] / settings["long_factor"], scale, longest))
        short = settings.get("original_max_position_embeddings") or config.get("original_max_position_embeddings")
        found.append(Rope(name, own, scale, short if short and "long_factor" in settings else longest))
    return found


def match_table(name: str, constant: StoredConstant, ropes: list[Rope], windows: set[int]) -> TableMatch | None:
    """Compare a causal mask or a RoPE table with the source's. None if the constant is neither."""
    table = constant.values.squeeze()
    if table.ndim != 2 or len(table) < 2 * _CORNER:
        return None
    return _causal_mask(name, table, windows) or _rope_table(name, constant.reshaped(table.shape), ropes)


def _causal_mask(name: str, table: Array, windows: set[int]) -> TableMatch | None:
    corner = table[:_CORNER, :_CORNER]
    if len(table) != table.shape[1] or not np.array_equal(corner == table[0, 0], np.tri(_CORNER, dtype=bool)):
        return None
    seen, causal = table == table[0, 0], np.tri(len(table), dtype=bool)
    options = (seen != (causal & ~np.tri(len(table), k=-each, dtype=bool)) for each in (len(table), *windows))
    if not (differs := min(options, key=np.count_nonzero)).any():
        return TableMatch("", None, None)
    message = f"The causal mask {name} is wrong from position {differs.any(1).argmax()} on"
    evidence = f"{differs.sum():,} of its elements hide a token that the source sees, or show one that it does not"
    return TableMatch("", None, Finding(kind=FindingKind.WEIGHTS, message=message, evidence=evidence))


def _rope_table(name: str, constant: StoredConstant, ropes: list[Rope]) -> TableMatch | None:
    table = constant.values
    if table.dtype.kind != "f" or np.ptp(table[0]) or not np.ptp(table[1]):
        return None
    tried = [(rope, exact, agrees) for rope in ropes for exact, agrees in _tables(constant, rope)]
    # Whatever the base is, the first frequency is 1.
    if not (tried := [each for each in tried if each[2][:_CORNER, 0].all()]):
        return None
    rope, exact, agrees = max(tried, key=lambda each: np.count_nonzero(each[2]))
    if agrees.all() and len(table) >= rope.length:
        return TableMatch(rope.parameter, exact, None)
    return TableMatch(rope.parameter, None, _difference(name, constant, rope, agrees))


def _tables(constant: StoredConstant, rope: Rope) -> Iterator[tuple[Array, Array]]:
    """The source's table in each layout that fits, and where the constant agrees with it."""
    table, own = constant.values, rope.frequencies.astype(np.float32)
    for frequencies in (each for each in (own, np.tile(own, 2), own.repeat(2)) if len(each) == table.shape[1]):
        angles = np.arange(len(table), dtype=np.float32)[:, None] * frequencies
        exact = np.float32(rope.scale) * (np.cos if table[0, 0] else np.sin)(angles)
        allowed = limits.ROUNDING_SLACK * constant.half_steps() + _ANGLE_ROUNDOFF * rope.scale * angles
        yield exact, np.abs(table - exact) <= allowed + limits.CURVE_ERROR


def _difference(name: str, constant: StoredConstant, rope: Rope, agrees: Array) -> Finding:
    if agrees.all():
        message = f"RoPE's table {name} ends after {len(agrees):,} positions, where the source takes {rope.length:,}"
        return Finding(
            kind=FindingKind.ROPE, message=message, evidence="Its rows are right", fix="Export it for the full length"
        )
    rows, count = np.flatnonzero(~agrees.all(1)), len(rope.frequencies)
    evidence = f"{np.count_nonzero(~agrees):,} of the {agrees.size:,} elements of {name} are off by more than rounding"
    for base in (digit * 10.0**power for power in range(2, 9) for digit in (1, 1.5, 2, 2.5, 5, 7.5, 8)):
        plain = rope._replace(frequencies=base ** -(np.arange(count) / count), scale=1)
        first = StoredConstant(constant.values[: 8 * _CORNER], constant.stored_as)
        if all(any(each.all() for _, each in _tables(part, plain)) for part in (first, constant)):
            is_same_base = np.isclose(plain.frequencies[1], rope.frequencies[1], rtol=1e-5)
            message = "RoPE's scaling is lost" if is_same_base else f"RoPE's base is {base:,.0f}, not the source's"
            evidence += f", and all are those of a plain RoPE with a base of {base:,.0f}"
            return Finding(
                kind=FindingKind.ROPE, message=message, evidence=evidence, fix="Convert with the source's rope settings"
            )
    message = f"RoPE's table {name} is not the source's in {len(rows):,} of its rows, from position {rows[0]:,} on"
    return Finding(kind=FindingKind.ROPE, message=message, evidence=evidence)
