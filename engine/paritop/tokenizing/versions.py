"""Reading a tokenizer.json of version 2 with tokenizers 0.x.

tokenizers 1 saves that version, and transformers cannot be installed beside tokenizers 1.
"""

import json
import os
from typing import Any

_Json = dict[str, Any]
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def compiled(saved: _Json) -> Any:
    """The library's tokenizer, whichever version of it is installed. It raises no class of its own."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Or it would warn on the screen at every fork.
    from tokenizers import Tokenizer

    if saved.get("version") == "2.0" and not hasattr(Tokenizer, "compile"):
        saved = in_version_1(saved)
    tokenizer: Any = Tokenizer.from_str(json.dumps(saved))
    return tokenizer if hasattr(tokenizer, "encode_batch") else tokenizer.compile()  # From version 1 on.


def in_version_1(saved: _Json) -> _Json:
    """Convert a tokenizer.json to version 1. Raises ValueError for a step that version 1 cannot express."""
    older = {key: _plain_patterns(value) for key, value in saved.items() if key not in ("model", "role_to_token")}
    model = dict(saved["model"])
    steps = [*_piece_steps(older.pop("piece_normalizer", None)), older.get("pre_tokenizer")]
    steps += [_BYTES] if model.pop("byte_level", False) else []
    return older | {
        "version": "1.0",
        "model": model,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [each for each in steps if each]},
        "post_processor": _template(older["post_processor"]) if older.get("post_processor") else None,
    }


def _plain_patterns(value: Any) -> Any:
    """Convert patterns to version 1, in which they name no syntax and a split spells out its defaults."""
    if isinstance(value, list):
        return list(map(_plain_patterns, value))
    if not isinstance(value, dict):
        return value
    value = {"behavior": "Isolated", "invert": False} | value if value.get("type") == "Split" else value
    return value["pattern"] if "syntax" in value else {key: _plain_patterns(each) for key, each in value.items()}


def _piece_steps(step: _Json | None) -> list[_Json]:
    if step is None:
        return []
    if step["type"] != "Metaspace":
        raise ValueError(f"its {step['type']} step needs tokenizers 1, and an older one is installed")
    spaces = {
        "type": "Metaspace",
        "replacement": step["replacement"],
        "prepend_scheme": step["prepend"],
        "split": False,
    }
    return [*([{"type": "WhitespaceSplit"}] if step.get("whitespace_match") == "any_unicode" else []), spaces]


def _template(processor: _Json) -> _Json:
    """Convert a post-processor to version 1, in which special tokens go by names and not by ids."""
    special: _Json = {}

    def piece(each: _Json) -> _Json:
        name = each.get("seq") or str(each["ids"])
        if "ids" in each:
            special[name] = {"id": name, "ids": each["ids"], "tokens": list(map(str, each["ids"]))}
        return {"SpecialToken" if "ids" in each else "Sequence": {"id": name, "type_id": each.get("type_id", 0)}}

    pieces = {kind: list(map(piece, processor[kind])) for kind in ("single", "pair")}
    return {"type": "TemplateProcessing", **pieces, "special_tokens": special}
