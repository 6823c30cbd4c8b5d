"""How much of the host's memory a check needs, going by the sizes of its files."""

from paritop.checks.spec import CheckSpec
from paritop.core import memory
from paritop.core.model import Model
from paritop.errors import ModelError
from paritop.formats.registry import FORMATS
from paritop.results import HOST

SMALL_BYTES = 256 << 20
"""Pairs with fewer bytes of weights are limited only by the number of cores."""
_COPIES = 3
"""A runtime may hold a model's weights as they are, widened and packed."""
OWN_BYTES = 500 << 20
"""The memory for the processes themselves, and their tensors."""


def is_large(check_spec: CheckSpec) -> bool:
    return _weights(check_spec) > SMALL_BYTES


def require_room(check_spec: CheckSpec) -> None:
    """Raise if the pair cannot fit in memory even with each weight held only once."""
    if is_large(check_spec) and (needed := _weights(check_spec) + OWN_BYTES) > (total := memory.total_bytes()):
        raise ModelError(
            f"{check_spec.converted.name} needs at least {needed / 1e9:.1f} GB of memory, and this machine has "
            f"{total / 1e9:.1f} GB. Check it on a larger one, or against a recording of its source (`paritop record`)"
        )


def likely_bytes(check_spec: CheckSpec) -> int:
    """Estimate a check's peak memory. A folder's weights are held once, and a stepped pair adds a float copy."""
    source = check_spec.source
    if not (isinstance(source, Model) and (source.info.weights or check_spec.layouts)):
        return _COPIES * _weights(check_spec)
    held, copies = _held(source), 1 if FORMATS[source.format].folder_weights else _COPIES
    return copies * held + _COPIES * _converted(check_spec) + max(held, _in_float(source))


def _weights(check_spec: CheckSpec) -> int:
    """The bytes of both models' weights that are held on the host."""
    return (_held(check_spec.source) if isinstance(check_spec.source, Model) else 0) + _converted(check_spec)


def _converted(check_spec: CheckSpec) -> int:
    """The bytes that the conversion holds on the host, for all its files. It is 0 on a device."""
    return _held(check_spec.converted) * (check_spec.target.device == HOST)


def _held(model: Model) -> int:
    """The bytes of a model's weights once loaded. A folder runs in float32, however its weights are stored."""
    return (FORMATS[model.format].folder_weights and _in_float(model)) or model.size


def _in_float(model: Model) -> int:
    return 4 * model.info.weights
