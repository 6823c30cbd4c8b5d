"""The causes that paritop can name."""

from dataclasses import dataclass
from enum import StrEnum

from paritop.core.privacy import Public


class FindingKind(StrEnum):
    """What was shown. docs/layers.md explains each."""

    # The same values in another order.
    LAYOUT = "layout"
    FLATTEN_ORDER = "flatten_order"
    OPERAND_ORDER = "operand_order"
    CHANNEL_ORDER = "channel_order"
    ORDER = "order"
    # An operator that computes something else.
    SCALE = "scale"
    OFFSET = "offset"
    INPUT = "input"
    PADDING = "padding"
    POOLING = "pooling"
    RESIZE = "resize"
    ACTIVATION = "activation"
    MISSING = "missing"
    EPSILON = "epsilon"
    AXIS = "axis"
    WEIGHTS_ORDER = "weights_order"
    WEIGHTS = "weights"
    BRANCH = "branch"
    # Values that their type or their range cannot hold.
    SATURATION = "saturation"
    SHARED_SCALE = "shared_scale"
    DEAD_CHANNELS = "dead_channels"
    NAN = "nan"
    OVERFLOW = "overflow"
    CALIBRATION = "calibration"
    # The file is right, and its runtime is not.
    KERNEL = "kernel"
    OPTIMISER = "optimiser"
    VANISHES = "vanishes"
    UNREPEATABLE = "unrepeatable"
    # Language models.
    ROPE = "rope"
    WINDOW = "window"
    CACHE = "cache"
    SETTING = "setting"
    LOGIT_SCALE = "logit_scale"
    TOKENIZER = "tokenizer"
    SPECIAL_TOKEN = "special_token"
    CHAT_TEMPLATE = "chat_template"
    # Nothing is wrong.
    COST = "cost"
    ACCUMULATES = "accumulates"
    TIES = "ties"
    """Never reported. It exists so that histories written by commit 955aadc can be read."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A cause that was tested and holds."""

    kind: FindingKind
    message: Public[str]
    evidence: str
    fix: Public[str] = ""
