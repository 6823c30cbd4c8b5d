"""How much of the host's memory a check needs, going by the sizes of its files."""

from paritop.checks.spec import CheckSpec
from paritop.core import memory
from paritop.core.model import Model
from paritop.errors import ModelError
from paritop.results import HOST

_SMALL_BYTES = 256 << 20
"""Pairs below this are limited by the cores alone."""
_COPIES = 3
"""A runtime may hold a model's weights as they are, widened and packed."""
_OWN_BYTES = 500 << 20
"""For the processes themselves, and their tensors."""


def is_large(check_spec: CheckSpec) -> bool:
    return _weights(check_spec) > _SMALL_BYTES


def require_room(check_spec: CheckSpec) -> None:
    """Only what cannot fit even with each weight held once is refused."""
    if is_large(check_spec) and (needed := _weights(check_spec) + _OWN_BYTES) > (total := memory.total_bytes()):
        raise ModelError(
            f"{check_spec.converted.name} needs at least {needed / 1e9:.1f} GB of memory, and this machine has "
            f"{total / 1e9:.1f} GB. Check it on a larger one, or against a recording of its source (`paritop record`)"
        )


def likely_bytes(check_spec: CheckSpec) -> int:
    return _COPIES * _weights(check_spec)


def _weights(check_spec: CheckSpec) -> int:
    """On the host."""
    source = check_spec.source.size if isinstance(check_spec.source, Model) else 0
    return source + check_spec.converted.size * (check_spec.target.device == HOST)
