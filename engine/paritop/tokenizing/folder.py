"""The tokenizer in a folder, as each of its readers takes it.

transformers 5 builds most tokenizers anew from their class, and passes over the normalizer and the pre-tokenizer of
tokenizer.json. Other runtimes follow that file, or the older files beside it. So a folder has several readings.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from paritop.core.tokenizer import DEFAULT_TEMPLATE, FIRST, LAST, NamedIds, Tokenizer, TokenizerReading, Wrapping
from paritop.tokenizing.awkward import PAIR
from paritop.tokenizing.files import GENERATION, SENTENCEPIECE, SETTINGS, WHOLE, TokenizerFiles
from paritop.tokenizing.versions import compiled, in_version_1

BY_TRANSFORMERS = "AutoTokenizer"
_WORD, _SENTINEL = PAIR[0], re.compile(r"<extra_id_\d+>")
_FLAGS = ("add_bos_token", "add_eos_token")


@lru_cache(2)
def auto_tokenizer(files: TokenizerFiles) -> Any:
    """Load transformers' tokenizer from copies of its files, so that it can find no code beside them."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, path in files.by_name.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, Path(folder, name))
        if (saved := files.table(WHOLE)).get("version") == "2.0":
            Path(folder, WHOLE).write_text(json.dumps(in_version_1(saved)))
        # A tokenizer with code of its own is loaded from its tokenizer.json alone.
        loader = PreTrainedTokenizerFast if saved and "auto_map" in files.table(SETTINGS) else AutoTokenizer
        try:
            return loader.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        except Exception as problem:  # transformers has no exception class of its own.
            raise ValueError(str(problem).replace(folder + os.sep, "").replace(folder, "its folder")) from None


def rebuilt_readings(files: TokenizerFiles) -> Iterator[TokenizerReading]:
    """What an exporter may make of the source's files without a fault of its own. They take time, and seldom matter.

    transformers 5 does not always load what it has saved: it drops Llama's `legacy`, for one. Version 4 rebuilds a
    tokenizer so that it follows the SentencePiece model between the added tokens, and orders the merges by its scores.
    """
    auto = auto_tokenizer(files)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        auto.save_pretrained(folder)
        again = type(auto).from_pretrained(folder, local_files_only=True)
    yield _by_transformers(again, files)
    added, model = auto.get_added_vocab(), next(filter(None, map(files.by_name.get, SENTENCEPIECE)), None)
    if model and added and find_spec("sentencepiece"):
        pieces = _processor(model)
        between = re.compile("({})".format("|".join(map(re.escape, sorted(added, key=len, reverse=True)))))

        def encode(text: str) -> tuple[int, ...]:
            parts = ([each] if each in added else pieces.encode(each, out_type=str) for each in between.split(text))
            return tuple(auto.convert_tokens_to_ids([token for part in parts for token in part]))

        yield TokenizerReading(name=model.name, encode=encode)
        for each in (auto, again) if hasattr(auto, "backend_tokenizer") else ():
            saved = json.loads(each.backend_tokenizer.to_str())
            saved["model"].get("merges", []).sort(key=lambda pair: -pieces.GetScore(pieces.PieceToId("".join(pair))))
            yield _of_library(saved, compiled(saved))


def read_folder(files: TokenizerFiles) -> Tokenizer:
    readings, unreadable = {}, {}
    for name, read in _readers(files) if files.has_vocabulary else ():
        try:
            readings[name] = read()
        except Exception as problem:  # None of the libraries raises a class of its own.
            unreadable[name] = " ".join(str(problem).split())[:160]
    named, config = files.named_ids(), files.table("config.json")
    ends = next((name for name in GENERATION[:2] if name in files.by_name), "")
    stops = next((each for each in named if each.place == f"{LAST} in {ends or GENERATION[2]}"), None)
    found = Tokenizer(
        readings=[*readings.values()],
        unreadable=unreadable,
        named=named,
        stops=stops or (NamedIds(LAST, f"{LAST} in {ends}", frozenset()) if ends else None),
        rows=(config.get("text_config") or config).get("vocab_size"),
    )
    return _with_settings(found, files) if BY_TRANSFORMERS in readings else found


def _with_settings(found: Tokenizer, files: TokenizerFiles) -> Tokenizer:
    from transformers import CONFIG_MAPPING

    auto, settings = auto_tokenizer(files), files.table(SETTINGS)
    ids = {FIRST: (auto.bos_token_id, auto.cls_token_id), LAST: (auto.eos_token_id, auto.sep_token_id)}
    own = [NamedIds(role, f"{role.removesuffix('_id')} in {SETTINGS}", frozenset(ids[role]) - {None}) for role in ids]
    config = files.table("config.json")
    with suppress(KeyError):  # An exporter may spell out what the configuration leaves to its class.
        kind = CONFIG_MAPPING[config["model_type"]]
        defaults = ((role, getattr(kind, role, None)) for role in ids if role not in config)
        own += [NamedIds(role, "", frozenset([at])) for role, at in defaults if isinstance(at, int)]
    template, readings = auto.chat_template or {}, found.readings
    if any(isinstance(settings.get(flag), bool) for flag in _FLAGS):
        # transformers 5 passes over these where there is a tokenizer.json, and other runtimes do not.
        ends = zip(_FLAGS, (auto.bos_token_id, auto.eos_token_id), readings[0].wrapping or ((), ()), strict=True)
        wrapping = Wrapping(*(_by_flag(settings.get(flag), token, usual) for flag, token, usual in ends))
        flags = f"{_FLAGS[0]} in {SETTINGS}", f"{_FLAGS[1]} in {SETTINGS}"
        readings = [*readings, TokenizerReading(name=SETTINGS, wrapping=wrapping, flags=flags)]
    return replace(
        found,
        readings=readings,
        named=[*found.named, *own],
        turn_end=auto.eos_token_id,
        templates={DEFAULT_TEMPLATE: template} if isinstance(template, str) else template,
        special={key: each for key, each in auto.special_tokens_map.items() if isinstance(each, str)},
    )


def _by_flag(flag: object, token: int | None, usual: tuple[int, ...]) -> tuple[int, ...]:
    if token is None or not isinstance(flag, bool) or flag == (token in usual):
        return usual
    return (token,) if flag else ()


def _readers(files: TokenizerFiles) -> Iterator[tuple[str, Callable[[], TokenizerReading]]]:
    paths = files.by_name
    if files.has_class:
        yield BY_TRANSFORMERS, lambda: _by_transformers(auto_tokenizer(files), files)
    readers = {WHOLE: _whole, "vocab.json": _vocab_json, "vocab.txt": _vocab_txt, "merges.txt": _merges}
    readers |= dict.fromkeys(SENTENCEPIECE if find_spec("sentencepiece") else (), _sentencepiece)
    yield from ((name, partial(read, paths[name])) for name, read in readers.items() if name in paths)


def _by_transformers(auto: Any, files: TokenizerFiles) -> TokenizerReading:
    def encode(text: str) -> tuple[int, ...]:
        return tuple(auto.encode(text, add_special_tokens=False))

    if hasattr(auto, "backend_tokenizer"):
        found = _of_library(json.loads(auto.backend_tokenizer.to_str()), auto.backend_tokenizer)
    else:
        tokens = {at: token for token, at in auto.get_vocab().items()}
        found = TokenizerReading(name="", tokens=tokens, added=frozenset(auto.added_tokens_decoder), decode=auto.decode)
    has_pieces = not files.by_name.keys().isdisjoint(SENTENCEPIECE)
    masks = (at for at in found.added if at == auto.mask_token_id or _SENTINEL.fullmatch(found.tokens[at]))
    return replace(
        found,
        name=BY_TRANSFORMERS,
        encode=encode,
        wrapping=Wrapping.of(encode(_WORD), auto.encode(_WORD)),
        flags=None if WHOLE in files.by_name else _FLAGS,
        spare=frozenset(masks if has_pieces else ()),
        derives_merges=has_pieces,
    )


def _whole(path: Path) -> TokenizerReading:
    from tokenizers import Tokenizer

    if (saved := json.loads(text := path.read_text("utf-8"))).get("version") == "2.0":
        text = json.dumps(saved := in_version_1(saved))
    return _of_library(saved, Tokenizer.from_str(text))


def _of_library(saved: Mapping[str, Any], tokenizer: Any) -> TokenizerReading:
    def encode(text: str) -> tuple[int, ...]:
        return tuple(tokenizer.encode(text, add_special_tokens=False).ids)

    tokenizer.no_padding()
    tokenizer.no_truncation()
    model, pair = saved["model"], tokenizer.encode(*PAIR)
    added = {at: each.content for at, each in tokenizer.get_added_tokens_decoder().items()}
    is_scored = isinstance(model["vocab"], list)
    pieces = [token for token, _ in model["vocab"]] if is_scored else []
    merges: Sequence[Any] | None = model.get("merges")
    return TokenizerReading(
        name=WHOLE,
        encode=encode,
        decode=lambda ids: tokenizer.decode(list(ids), skip_special_tokens=False),
        wrapping=Wrapping.of(encode(_WORD), tokenizer.encode(_WORD).ids),
        pair=(tuple(pair.ids), tuple(pair.type_ids)),
        tokens=(dict(enumerate(pieces)) or {at: token for token, at in model["vocab"].items()}) | added,
        added=frozenset(added),
        merges=merges and [each if isinstance(each, str) else " ".join(each) for each in merges],
        scores={at: score for at, (_, score) in enumerate(model["vocab"])} if is_scored else {},
        has_character_map='"Precompiled"' in json.dumps(saved.get("normalizer")),
    )


def _vocab_json(path: Path) -> TokenizerReading:
    tokens = {at: token for token, at in json.loads(path.read_bytes()).items() if isinstance(at, int)}
    return TokenizerReading(name=path.name, tokens=tokens)


def _vocab_txt(path: Path) -> TokenizerReading:
    return TokenizerReading(name=path.name, tokens=dict(enumerate(_lines(path))))


def _merges(path: Path) -> TokenizerReading:
    return TokenizerReading(
        name=path.name, merges=[line for line in _lines(path) if line and not line.startswith("#version")]
    )


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def _processor(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_proto=path.read_bytes())


def _sentencepiece(path: Path) -> TokenizerReading:
    model = _processor(path)
    ids = range(model.vocab_size())
    tokens, scores = ({at: read(at) for at in ids} for read in (model.IdToPiece, model.GetScore))
    return TokenizerReading(name=path.name, tokens=tokens, scores=scores)
