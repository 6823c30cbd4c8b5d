"""A GGUF file's metadata and tensors, which are mapped and not copied."""

import re
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np

_SPLIT = re.compile(r"(.*)-00001-of-(\d{5})(\.gguf)", re.IGNORECASE)
_LONGEST_ARRAY = 1024
"""The longest metadata array that is read. Longer ones are the tokenizer's, and others have an entry per block."""
_LENGTH, _ARRAY = struct.Struct("<Q"), struct.Struct("<IQ")


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """A reader that skips the elements of long arrays. GGUFReader takes 1.7 s and 170 MB for every 50,000 tokens."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY or self.byte_order != "I":
            return super()._get_field_parts(orig_offs, raw_type)
        data, end = memoryview(self.data), orig_offs + _ARRAY.size
        item, count = _ARRAY.unpack_from(data, orig_offs)
        if count <= _LONGEST_ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        if item == gguf.GGUFValueType.STRING:
            for _ in range(count):
                end += _LENGTH.size + _LENGTH.unpack_from(data, end)[0]
        else:
            end += count * self.gguf_scalar_to_np[item]().nbytes
        return end - orig_offs, [np.array([count])], [0], [gguf.GGUFValueType.UINT64]


class GgufFile:
    """A GGUF file, with the tensors of those other files of a split model that lie beside it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        reader = _read(path)
        self.fields = {key: each for key, each in reader.fields.items() if not key.startswith("GGUF.")}
        self.architecture: str = self.get("general.architecture", "")
        named, count = _SPLIT.fullmatch(path.name), self.get("split.count", 1)
        if count > 1 and (not named or self.get("split.no")):
            raise ValueError(
                f"it is one of {count} parts. Give the first, with a name that ends in -00001-of-{count:05}"
            )
        self.parts = [f"{named[1]}-{at:05}-of-{named[2]}{named[3]}" for at in range(2, count + 1)] if named else []
        others = [_read(path.with_name(name)) for name in self.parts if path.with_name(name).exists()]
        self.is_whole = len(others) == len(self.parts)
        self.tensors = {tensor.name: tensor for each in (reader, *others) for tensor in each.tensors}

    def get(self, key: str, default: Any = None) -> Any:
        return self.fields[key].contents() if key in self.fields else default

    def setting(self, key: str, default: Any = None) -> Any:
        """A setting of the file's architecture, such as "rope.freq_base"."""
        return self.get(f"{self.architecture}.{key}", default)

    @property
    def vocabulary(self) -> int:
        table = self.tensors.get("token_embd.weight")
        return int(table.shape[1] if table else self.setting("vocab_size", 0))

    @property
    def has_encoder(self) -> bool:
        return self.setting("decoder_start_token_id") is not None

    @property
    def switching_length(self) -> int | None:
        """The context length beyond which LongRoPE uses its other factors. None without LongRoPE."""
        has_factors = "rope_factors_long.weight" in self.tensors
        return self.setting("rope.scaling.original_context_length") if has_factors else None


def _read(path: Path) -> Any:
    try:
        return _Reader(path)
    except (struct.error, IndexError, KeyError, OverflowError) as problem:
        raise ValueError("it is cut short or damaged") from problem
    except ValueError as problem:
        is_short = "reshape" in str(problem) or "dtype" in str(problem)
        raise ValueError("it is cut short" if is_short else str(problem)) from problem
