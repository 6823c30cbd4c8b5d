"""What can be known of a Hugging Face folder's weights without copying them, or starting transformers."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from paritop.core.tensors import Array
from paritop.core.weight_sample import LONGEST, WeightSample

_SHARD = re.compile(r"(.*-)(\d{1,5})(-of-(\d{1,5})\.safetensors)")
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_LONGEST_HEADER = 100_000_000


def missing_shard(files: Sequence[Path]) -> str:
    """The name of the first shard that is missing. Each shard's name says how many there are."""
    names = {file.name for file in files}
    series = {(found[1], len(found[2]), found[3], int(found[4])) for found in map(_SHARD.fullmatch, names) if found}
    gaps = [
        next((name for at in range(count) if (name := f"{start}{at + 1:0{digits}}{end}") not in names), "")
        for start, digits, end, count in series
    ]
    return min(gaps, default="")  # One complete series is enough: shards of an earlier save may lie beside it.


def sample_of(files: Sequence[Path]) -> WeightSample | None:
    """Sample the weights in safetensors files, with one small read per tensor. None if they cannot be read."""
    try:
        found = [each for file in files if file.suffix == ".safetensors" for each in _first_rows(file)]
        return WeightSample.of((shape for shape, _ in found), (row for _, row in found))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError, OverflowError, RecursionError):
        return None


def _first_rows(path: Path) -> Iterator[tuple[Sequence[int], Array]]:
    with path.open("rb", buffering=0) as file:
        if (length := int.from_bytes(file.read(8), "little")) > _LONGEST_HEADER:
            raise ValueError("it has no header")
        for name, entry in json.loads(file.read(length)).items():
            if name != "__metadata__" and (stored := _TYPES.get(entry["dtype"])):
                dims = [each for each in entry["shape"] if each > 1]
                file.seek(8 + length + entry["data_offsets"][0])
                count = min(math.prod(dims[1:] or dims), LONGEST)
                row = np.frombuffer(file.read(count * np.dtype(stored).itemsize), stored)
                yield entry["shape"], (row.astype("<u4") << 16).view("<f4") if entry["dtype"] == "BF16" else row
