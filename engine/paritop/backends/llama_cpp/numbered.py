"""`python -m` this with a GGUF file and a new one: a copy in which token N is the character FIRST_CHARACTER + N.

llama.cpp's tools take text, and no real tokenizer can be made to give any ids that one likes. The tensors and all other
settings stay as they are. The tokenizer's keys are only renamed, and the new ones go in front of them.
"""

import shutil
import struct
import sys
from pathlib import Path

import gguf

from paritop.backends.llama_cpp.model_file import GgufFile

_HEADER = struct.Struct("<16sQ")
_UNUSED = ("pre", "scores", "token_type", "merges", "precompiled_charsmap")


def write_numbered(path: Path, copy: Path, first_character: int) -> None:
    file, kinds = GgufFile(path), gguf.GGUFValueType
    tokens = b"".join(_text(chr(first_character + at)) for at in range(file.vocabulary))
    own = {
        "model": struct.pack("<I", kinds.STRING) + _text("llama"),
        "tokens": struct.pack("<IIQ", kinds.ARRAY, kinds.STRING, file.vocabulary) + tokens,
        **dict.fromkeys(("add_bos_token", "add_eos_token", "add_space_prefix"), struct.pack("<I?", kinds.BOOL, False)),
    }
    added = b"".join(_text(f"tokenizer.ggml.{key}") + value for key, value in own.items())
    # By some names llama.cpp looks for special tokens. This one is as long as keeps the tensors aligned.
    added += _text("general.name") + struct.pack("<I", kinds.STRING)
    added += _text("-" * (-len(added + _text("")) % file.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)))
    with path.open("rb") as old, copy.open("wb") as new:
        start, count = _HEADER.unpack(old.read(_HEADER.size))
        new.write(_HEADER.pack(start, count + len(own) + 1) + added)
        shutil.copyfileobj(old, new, 1 << 20)
        for key in {"general.name", *(f"tokenizer.ggml.{key}" for key in (*own, *_UNUSED))} & file.fields.keys():
            new.seek(len(added) + file.fields[key].offset + len(_text("")))
            new.write(b"_")


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


if __name__ == "__main__":
    write_numbered(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
