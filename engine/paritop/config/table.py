"""What the tables of paritop.toml are made of."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]
DType = Literal[
    "float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"
]
PrecisionKey = Literal[
    "fp32", "fp16", "bf16", "int16", "int16x8", "int8_weights", "int8_dynamic", "float8_weights", "int4_weights",
    "unknown", "int8", "float8", "int4",
]  # fmt: skip


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
