"""Applying the names in paritop.toml to the tensors of two signatures."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar
from xml.etree import ElementTree

from paritop.config import schema
from paritop.config.load import suggest
from paritop.core.layouts import ChannelMove, Layout
from paritop.core.paths import StampedFiles, require_regular
from paritop.core.signature import Signature
from paritop.core.tensor_names import find_tensor
from paritop.core.tensors import TensorSpec
from paritop.errors import ModelError
from paritop.mapping import names
from paritop.mapping.rules import MappingRules

T = TypeVar("T")


@dataclass(frozen=True)
class DeclaredMapping:
    """What paritop.toml says about the inputs and outputs of one signature."""

    source: Signature
    """The source's signature with only the chosen outputs, which may include inner tensors."""
    rules: MappingRules
    inputs: Mapping[str, schema.InputRule]
    notes: tuple[str, ...]


def by_tensor(table: Mapping[str, T], specs: Sequence[TensorSpec]) -> dict[str, T]:
    """The entries of `table` that name one of these tensors, keyed by that tensor's real name."""
    return {spec.name: value for key, value in table.items() if (spec := find_tensor(key, specs))}


def declare(
    rule: schema.PairRule,
    shared: schema.SharedOptions,
    files: Mapping[str, StampedFiles],
    signatures: tuple[Signature, Signature],
    move: ChannelMove,
    others: Sequence[Signature],
) -> DeclaredMapping:
    """Apply paritop.toml to a pair of signatures. A name may instead belong to one of the source's `others`."""
    (source, converted), notes = signatures, []
    elsewhere = [spec for signature in others for spec in (*signature.inputs, *signature.outputs)]
    in_converted = [*converted.inputs, *converted.outputs]
    if source.outputs:
        known = [*source.inputs, *source.outputs]
        asked = [*rule.outputs, *(key for key, value in rule.names.items() if find_tensor(value, converted.outputs))]
        inner = [
            TensorSpec(name=key, dtype="float32", shape=None)
            for key in dict.fromkeys(asked)
            if not find_tensor(key, known) and not find_tensor(key, elsewhere)
        ]
        # A conversion that was cut short is compared on the inner tensors, and on the outputs that it kept.
        kept = [*asked, *names.bind(source.outputs, converted.outputs)] if inner else []
        chosen = by_tensor(dict.fromkeys(rule.outputs or kept), [*source.outputs, *inner])
        if chosen:
            if left := [spec.name for spec in source.outputs if spec.name not in chosen]:
                notes.append(f"As paritop.toml asks, the source's {', '.join(left)} went unchecked.")
            source = replace(source, outputs=tuple(spec for spec in (*source.outputs, *inner) if spec.name in chosen))
        for key, table in (
            ("names", rule.names),
            ("layouts", rule.layouts),
            ("output_tolerance", rule.output_tolerance),
        ):
            require(key, table, [*known, *inner], elsewhere, "source")
    require("inputs", rule.inputs, source.inputs, elsewhere, "source")
    in_source = [*source.inputs, *source.outputs]
    if not source.outputs:  # A function's outputs have no names until it runs, so take the user's word.
        in_source += [
            TensorSpec(name=key, dtype="", shape=None)
            for key in {*rule.names, *rule.layouts}
            if not find_tensor(key, in_source)
        ]
    renamed = by_tensor(rule.names, in_source)
    require("names", renamed.values(), in_converted, (), "conversion")
    if rule.mapping:
        renamed = by_tensor(_read_mapping(files[rule.mapping], rule.mapping), in_source) | renamed
    inputs = by_tensor(shared.inputs, source.inputs) | by_tensor(rule.inputs, source.inputs)
    if shared.inputs and not inputs:
        notes.append(f"It has no input named {' or '.join(shared.inputs)}, so paritop.toml's `inputs` do not apply.")
    general = shared.output_tolerance
    if general and source.outputs and not by_tensor(general, source.outputs):
        notes.append(f"It has no output named {' or '.join(general)}, so `output_tolerance` does not apply.")
    rules = MappingRules(
        move,
        names={name: spec.name for name, value in renamed.items() if (spec := find_tensor(value, in_converted))},
        declared={name: Layout.of_letters(*pair) for name, pair in by_tensor(rule.layouts, in_source).items()},
    )
    return DeclaredMapping(source, rules, inputs, tuple(notes))


def require(
    key: str, used: Iterable[str], specs: Sequence[TensorSpec], elsewhere: Sequence[TensorSpec], side: str
) -> None:
    for name in used:
        if not find_tensor(name, specs) and not find_tensor(name, elsewhere):
            advice = suggest(name, [spec.alias or spec.name for spec in specs])
            raise ModelError(f"paritop.toml: `{key}` has {name}, but the {side} has no such tensor. {advice}")


def _read_mapping(files: Sequence[tuple[Path, object]], name: str) -> dict[str, str]:
    """OpenVINO's .mapping file, as the IR's name for each of the framework's tensors and nodes."""
    try:
        require_regular(files[0][0])
        entries = [(each.find("framework"), each.find("IR")) for each in ElementTree.parse(files[0][0]).iter("map")]
    except (IndexError, OSError, ElementTree.ParseError) as problem:
        cause = "it does not exist" if isinstance(problem, IndexError) else problem
        raise ModelError(f"{name} cannot be read: {cause}. Convert the model again, or correct `mapping`") from None
    return {
        source.attrib[key]: converted.get("name", "")
        for source, converted in entries
        for key in ("name", "output_port_id")
        if source is not None and converted is not None and key in source.attrib
    }
