"""Serves tokenizers in the protocol of `core.wire`.

    RUN [a function's name, its arguments as JSON] -> OK [its answer as JSON]

It keeps PyTorch out, without which transformers starts in a quarter of the time. A template that never ends, or a
vocabulary that crashes llama.cpp, costs only this process.
"""

import base64
import gc
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from paritop.core import system, wire
from paritop.core.tokenizer import Tokenizer
from paritop.core.wire import Message, MessageKind
from paritop.tokenizing import comparison
from paritop.tokenizing.files import COMPILED, VOCABULARY, TokenizerFiles
from paritop.tokenizing.folder import BY_TRANSFORMERS, auto_tokenizer, read_folder, rebuilt_readings
from paritop.tokenizing.standard import fault
from paritop.tokenizing.templates import render
from paritop.verdict.evidence import TokenizerEvidence, Untested


def _read(files: TokenizerFiles) -> Tokenizer:
    if files.is_inside:
        from paritop.backends.llama_cpp.tokenizer import read_tokenizer

        return read_tokenizer(Path(files.paths[0]))
    return read_folder(files)


_source = lru_cache(1)(_read)


def compare(source_files: TokenizerFiles, files: TokenizerFiles, texts: Sequence[str]) -> TokenizerEvidence:
    source, converted, gaps = _source(source_files), _read(files), []
    # Where transformers refuses both alike, as it does without a phonemizer, a star will do.
    step = "Save it again, with tokenizer.save_pretrained" * (source.unreadable != converted.unreadable)
    if not (source.readings and (bare := source.readings[0].encode)):
        why = "".join(f" ({name}: {why})" for name, why in source.unreadable.items())
        step = step if files.has_same(source_files, VOCABULARY) else "Save both as a tokenizer.json"
        return TokenizerEvidence(gaps=(Untested(f"its tokenizer, since the source's cannot be read{why}", step),))
    for name in [each for each in converted.unreadable if each != BY_TRANSFORMERS and each not in source.unreadable]:
        if files.table(name).get("version", "1.0") == "1.0":
            return TokenizerEvidence(fault=fault(f"cannot be loaded from {name}", converted.unreadable[name]))
        gaps.append(Untested(f"its {name}, which is of a newer kind", "Save it with tokenizers 0.x"))
    if why := {**source.unreadable, **converted.unreadable}.get(BY_TRANSFORMERS, "") if files.has_vocabulary else "":
        gaps.append(Untested(f"its tokenizer's settings, which transformers cannot load ({why})", step))
    if files.is_inside and not converted.readings:
        gaps.append(Untested("its tokenizer, since the file holds none"))
    if COMPILED in files.by_name and not (find_spec("openvino_tokenizers") and source_files.has_class):
        gaps.append(Untested(f"{COMPILED}, which needs the package openvino-tokenizers"))
    elif COMPILED in files.by_name:
        from paritop.backends.openvino.tokenizer import read_compiled

        reading = read_compiled(files.by_name[COMPILED], auto_tokenizer(source_files), bare)
        converted = replace(converted, readings=[*converted.readings, reading])
    found = comparison.compare(source, converted, texts)
    if found.fault and source.readings[0].name == BY_TRANSFORMERS and not files.is_inside:
        with suppress(Exception):  # If transformers cannot save it, no exporter did.
            source = replace(source, readings=[*source.readings, *rebuilt_readings(source_files)])
        found = comparison.compare(source, converted, texts)
    return replace(found, gaps=(*found.gaps, *gaps))


def describe(files: TokenizerFiles) -> dict[str, Any]:
    """For `TextTokenizer`: a tokenizer.json that does what it does, or else what each token writes."""
    if files.is_inside:
        from paritop.backends.llama_cpp.tokenizer import GgufVocabulary

        if not (source := _source(files)).readings:
            raise ValueError("it has no vocabulary")
        found = {"name": "llama.cpp", "has_template": bool(source.templates and find_spec("transformers"))}
        pieces = GgufVocabulary(Path(files.paths[0])).pieces()
        return found | {"pieces": _packed(pieces), "special": sorted(source.readings[0].added)}
    auto = auto_tokenizer(files)
    found = {"name": type(auto).__name__, "pad": auto.pad_token_id, "has_template": bool(auto.chat_template)}
    found |= {"cuts_left": auto.truncation_side == "left", "pads_left": auto.padding_side == "left"}
    if hasattr(auto, "backend_tokenizer") and not auto.split_special_tokens:
        return found | {"saved": json.loads(auto.backend_tokenizer.to_str())}
    tokens = auto.convert_ids_to_tokens(range(len(auto)))
    texts = (" " * str(each).startswith("▁") + auto.decode([at]) for at, each in enumerate(tokens))
    return found | {"pieces": _packed([each.encode() for each in texts]), "special": auto.all_special_ids}


def _packed(pieces: Sequence[bytes]) -> list[str]:
    return [base64.b64encode(each).decode() for each in pieces]


def encode(files: TokenizerFiles, texts: Sequence[str], limit: int, wrapped: bool) -> tuple[list[int], list[int]]:
    """The ids and the token types of a text or a pair."""
    if files.is_inside:
        reading = _source(files).readings[0]
        assert reading.encode and reading.wrapping
        before, after = reading.wrapping if wrapped else ((), ())
        body = [at for text in texts for at in (*(reading.encode(text) or ()), *after)]
        ids = [*before, *body[: len(body) - len(after)][: max(limit - len(before) - len(after), 0)], *after]
        return ids, [0] * len(ids)
    settings = {"truncation": True, "max_length": limit, "add_special_tokens": wrapped, "return_token_type_ids": True}
    found = auto_tokenizer(files)(*texts, **settings)
    return found["input_ids"], found["token_type_ids"]


def chat(files: TokenizerFiles, messages: list[dict[str, Any]]) -> str:
    """Render a chat, with the prompt for an answer unless it ends with one."""
    source = _source(files)
    return render(source, messages, {"add_generation_prompt": messages[-1].get("role") != "assistant"})


_FUNCTIONS: dict[str, Callable[..., object]] = {each.__name__: each for each in (compare, describe, encode, chat)}


def _answer(request: Message) -> Message:
    files, others = json.loads(request.texts[1])
    gc.disable()  # It would walk the vocabularies again and again while they are read.
    found = _FUNCTIONS[request.texts[0]](*msgspec.convert(files, list[TokenizerFiles]), *others)
    gc.enable()
    return Message(MessageKind.OK, [msgspec.json.encode(found).decode()])


if __name__ == "__main__":
    system.die_with_parent(int(sys.argv[1]))
    sys.modules.update(dict.fromkeys(("torch", "torchvision", "tensorflow")))  # type: ignore[arg-type]
    wire.serve(lambda: ("1", _answer))
