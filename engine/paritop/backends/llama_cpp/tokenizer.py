"""The tokenizer inside a GGUF, as llama.cpp runs it. No weights are loaded."""

import ctypes
import struct
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import gguf
import llama_cpp as lib
import numpy as np

from paritop.backends.llama_cpp.model_file import GgufFile
from paritop.core.tokenizer import (
    DEFAULT_TEMPLATE,
    FIRST,
    LAST,
    START,
    Ids,
    NamedIds,
    Rival,
    Tokenizer,
    TokenizerReading,
    Wrapping,
)

_KEYS = gguf.Keys.Tokenizer
_PRE_TOKENIZERS = (
    "smollm gpt-2 llama-bpe qwen2 tekken gpt-4o default deepseek-v3 deepseek-llm deepseek-coder falcon dbrx qwen35 "
    "glm4 bloom viking gemma4 mmbert sarvam-moe tekken-num3 tiny_aya superbpe bailingmoe seed-coder kimi-k2 grok-2 "
    "afmoe laguna exaone-moe chameleon jais-2 youtu minicpm5 spark2_5 hy_v4 ufakzeka k2-horizon domyn-small "
    "granite-embed-multi-97m flint nemotron-3.5-embed soprano zonos3"
)
"""One name for each way in which llama.cpp splits a text before it merges. It has no call that lists them."""
_FLAGS = {
    lib.LLAMA_VOCAB_TYPE_SPM: [_KEYS.ADD_PREFIX],
    lib.LLAMA_VOCAB_TYPE_UGM: [_KEYS.ADD_PREFIX, _KEYS.REMOVE_EXTRA_WS],
    lib.LLAMA_VOCAB_TYPE_WPM: ["tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.normalizer.strip_accents"],
}
_ADDED = lib.LLAMA_TOKEN_ATTR_CONTROL | lib.LLAMA_TOKEN_ATTR_USER_DEFINED | lib.LLAMA_TOKEN_ATTR_UNKNOWN
_LENGTH = struct.Struct("<Q")


class GgufVocabulary:
    def __init__(self, path: Path, key: str = "", value: str | bool = False) -> None:
        """The `key` is read as if it had this value."""
        settings, overrides = lib.llama_model_default_params(), (lib.llama_model_kv_override * 2)()
        overrides[0].key = key.encode()
        if isinstance(value, str):
            overrides[0].tag, overrides[0].value.val_str = lib.LLAMA_KV_OVERRIDE_TYPE_STR, value.encode()
        else:
            overrides[0].tag, overrides[0].value.val_bool = lib.LLAMA_KV_OVERRIDE_TYPE_BOOL, value
        settings.vocab_only, settings.kv_overrides = True, overrides
        if not (model := lib.llama_model_load_from_file(str(path).encode(), settings)):
            raise ValueError("llama.cpp cannot load its vocabulary")
        weakref.finalize(self, lib.llama_model_free, model)
        self.own = lib.llama_model_get_vocab(model)
        self.kind, self.ids = lib.llama_vocab_type(self.own), range(lib.llama_vocab_n_tokens(self.own))
        texts = {lib.llama_vocab_get_text(self.own, at) for at in self.ids if self.kind == lib.LLAMA_VOCAB_TYPE_SPM}
        self._characters = texts | {b" "} if texts and b"<0xF0>" not in texts else None

    def encode(self, text: str, wrapped: bool = False) -> Ids | None:
        # llama.cpp aborts at a character that a SentencePiece model has neither a token nor bytes for.
        if self._characters and not self._characters.issuperset(each.encode() for each in text):
            return None
        data = text.encode()
        ids = (lib.llama_token * (4 * len(data) + 16))()
        count = lib.llama_tokenize(self.own, data, len(data), ids, len(ids), wrapped, True)
        return tuple(ids[:count]) if count >= 0 else None

    def pieces(self) -> list[bytes]:
        """What each token writes."""
        room = ctypes.create_string_buffer(1 << 12)
        sizes = (lib.llama_token_to_piece(self.own, at, room, len(room), 0, True) for at in self.ids)
        return [room[: max(size, 0)] for size in sizes]  # type: ignore[misc]


def read_tokenizer(path: Path) -> Tokenizer:
    file, vocabulary = GgufFile(path), GgufVocabulary(path)
    if vocabulary.kind == lib.LLAMA_VOCAB_TYPE_NONE:
        return Tokenizer()
    own, reading = vocabulary.own, _reading(file, vocabulary)
    first, last = lib.llama_vocab_bos(own), lib.llama_vocab_eos(own)
    named = [(FIRST, _KEYS.BOS_ID, file.get(_KEYS.BOS_ID)), (LAST, _KEYS.EOS_ID, last)]
    named += [(START, f"{file.architecture}.{START}", file.setting(START))]
    # Converters name the end of a turn where the source does not. An ordinary word is never one.
    for key in (_KEYS.EOT_ID, _KEYS.EOM_ID):
        named += [(LAST, key, file.get(key))] if file.get(key) not in reading.added else []
    keys = {name: _KEYS.CHAT_TEMPLATE_N.format(name=name) for name in file.get(_KEYS.CHAT_TEMPLATES, ())}
    keys[DEFAULT_TEMPLATE] = _KEYS.CHAT_TEMPLATE
    return Tokenizer(
        readings=[reading],
        templates={name: file.get(key) for name, key in keys.items() if file.get(key)},
        special={key: reading.tokens[at] for key, at in (("bos_token", first), ("eos_token", last)) if at >= 0},
        named=[NamedIds(role, key, frozenset([at])) for role, key, at in named if at is not None and at >= 0],
        stops=NamedIds(LAST, _KEYS.EOS_ID, frozenset(at for at in vocabulary.ids if lib.llama_vocab_is_eog(own, at))),
        guesses_stops=True,
    )


def _reading(file: GgufFile, vocabulary: GgufVocabulary) -> TokenizerReading:
    kind, tokens = vocabulary.kind, _strings(file, _KEYS.LIST)
    kinds = [lib.llama_vocab_get_attr(vocabulary.own, at) for at in vocabulary.ids]
    merges = _strings(file, _KEYS.MERGES) if kind == lib.LLAMA_VOCAB_TYPE_BPE else None
    is_scored = kind in (lib.LLAMA_VOCAB_TYPE_SPM, lib.LLAMA_VOCAB_TYPE_UGM)

    def spelled(token: str, attributes: int) -> str:
        if kind != lib.LLAMA_VOCAB_TYPE_WPM or attributes & lib.LLAMA_TOKEN_ATTR_CONTROL:
            return token
        return token[1:] if token.startswith("▁") else f"##{token}"

    def rivals(texts: Sequence[str]) -> Iterator[Rival]:
        if merges is not None:
            yield from _other_splits(file, vocabulary, tokens, merges, texts)
        for key in _FLAGS.get(kind, ()):
            for value in {True, False} - {file.get(key)}:
                yield Rival(f"Set {key} to {str(value).lower()}", GgufVocabulary(file.path, key, value).encode)

    return TokenizerReading(
        name="llama.cpp",
        encode=vocabulary.encode,
        wrapping=Wrapping.of(vocabulary.encode("a") or (), vocabulary.encode("a", wrapped=True) or ()),
        flags=(_KEYS.ADD_BOS, _KEYS.ADD_EOS),
        tokens=dict(enumerate(map(spelled, tokens, kinds))),
        added=frozenset(at for at, each in enumerate(kinds) if each & _ADDED),
        spare=frozenset(at for at, each in enumerate(kinds) if each == lib.LLAMA_TOKEN_ATTR_UNUSED),
        merges=merges,
        scores={at: lib.llama_vocab_get_score(vocabulary.own, at) for at in vocabulary.ids if is_scored},
        has_character_map=_KEYS.PRECOMPILED_CHARSMAP in file.fields if kind == lib.LLAMA_VOCAB_TYPE_UGM else None,
        rivals=rivals,
    )


def _other_splits(
    file: GgufFile, vocabulary: GgufVocabulary, tokens: list[str], merges: list[str], texts: Sequence[str]
) -> Iterator[Rival]:
    """The tokenizer with each of llama.cpp's pre-tokenizers.

    They are loaded from a file with only the tokens that occur in the texts, which takes a hundredth of the time.
    """
    content = "\n".join(texts).encode()
    kept = [at for at, piece in enumerate(vocabulary.pieces()) if piece in content]
    names = {tokens[at]: bool(lib.llama_vocab_get_attr(vocabulary.own, at) & _ADDED) for at in kept}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "few.gguf"), "llama")
        writer.add_tokenizer_model(file.get(_KEYS.MODEL))
        writer.add_token_list([*names])
        writer.add_token_types([gguf.TokenType.CONTROL if each else gguf.TokenType.NORMAL for each in names.values()])
        writer.add_token_merges([each for each in merges if each.replace(" ", "", 1) in names] or merges[:1])
        for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.close):
            step()
        for name in _PRE_TOKENIZERS.split():
            try:
                few = GgufVocabulary(path, _KEYS.PRE, name)
            except ValueError:  # This llama.cpp does not have it.
                continue

            def encode(text: str, few: GgufVocabulary = few) -> Ids:
                return tuple(kept[at] for at in few.encode(text) or ())

            yield Rival(f"Set {_KEYS.PRE} to {name!r} in place of {file.get(_KEYS.PRE, 'none')!r}", encode)


def _strings(file: GgufFile, key: str) -> list[str]:
    """Read a long array of strings, which `GgufFile` skips."""
    if not (field := file.fields.get(key)):
        return []
    data, found = np.memmap(file.path, mode="r").data, []
    at = field.offset + sum(part.nbytes for part in field.parts[:3]) + 4  # Past the key and the two types.
    (count,), at = _LENGTH.unpack_from(data, at), at + _LENGTH.size
    for _ in range(count):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        found.append(str(data[start:at], "utf-8", "replace"))
    return found
