"""Which files are a model's tokenizer, and what its settings say of the first and the last tokens."""

import filecmp
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from paritop.core.model import Model
from paritop.core.paths import StampedFiles
from paritop.core.tokenizer import FIRST, LAST, START, NamedIds
from paritop.formats.registry import FORMATS

WHOLE, SETTINGS, COMPILED = "tokenizer.json", "tokenizer_config.json", "openvino_tokenizer.xml"
SENTENCEPIECE = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model", "spm.model")
_MAIN = (WHOLE, "vocab.json", "vocab.txt", *SENTENCEPIECE, "tekken.json", COMPILED)
VOCABULARY = (*_MAIN, "merges.txt", "bpe.codes", "source.spm", "target.spm", "openvino_tokenizer.bin")
COMPANIONS = (SETTINGS, "special_tokens_map.json", "added_tokens.json", "normalizer.json", "chat_template.jinja")
MORE_TEMPLATES = "additional_chat_templates"
GENERATION = ("genai_config.json", "generation_config.json", "config.json")
"""The files with the settings for generation. A runtime goes by the first of these that there is."""
_ROLES = (FIRST, LAST, START, "forced_bos_token_id", "forced_eos_token_id")


class TokenizerFiles(NamedTuple):
    """The files of a tokenizer. Equal ones hold the same tokenizer."""

    paths: tuple[str, ...]
    version: str
    is_inside: bool = False
    """The one path is that of a model which holds its tokenizer."""

    @classmethod
    def of(cls, model: object, beside: StampedFiles) -> "TokenizerFiles":
        """The tokenizer files of a model. Those above the vocabulary's folder belong to another model."""
        if isinstance(model, Model) and FORMATS[model.format].holds_tokenizer:
            return cls((str(model.path),), model.digest, is_inside=True)
        homes = (path.parent for names in (VOCABULARY, GENERATION) for path, _ in beside if path.name in names)
        home, known = next(homes, Path()), (*VOCABULARY, *COMPANIONS, *GENERATION)
        own = [
            (path, stamp)
            for path, stamp in beside
            if path.parent == home / MORE_TEMPLATES
            or (path.parent == home and path.name in known)
            or (path.parent.parent == home and path.name in GENERATION)
        ]
        return cls(tuple(str(path) for path, _ in own), repr([stamp for _, stamp in own]))

    @property
    def by_name(self) -> dict[str, Path]:
        paths = map(Path, self.paths)
        return {f"{MORE_TEMPLATES}/" * (path.parent.name == MORE_TEMPLATES) + path.name: path for path in paths}

    @property
    def has_vocabulary(self) -> bool:
        return self.is_inside or not self.by_name.keys().isdisjoint(_MAIN)

    @property
    def has_class(self) -> bool:
        """Whether transformers may make something else of it than a tokenizer.json alone says."""
        has_settings = not self.by_name.keys().isdisjoint(COMPANIONS) or "model_type" in self.table("config.json")
        return not self.by_name.keys().isdisjoint(_MAIN[:-1]) and (has_settings or WHOLE not in self.by_name)

    def table(self, name: str) -> dict[str, Any]:
        """The contents of one of its JSON files. It is empty if the file is missing or cannot be read."""
        with suppress(KeyError, OSError, ValueError, TypeError, RecursionError):
            return dict(json.loads(self.by_name[name].read_text("utf-8-sig")))
        return {}

    def named_ids(self) -> list[NamedIds]:
        found = []
        for name in GENERATION:
            table = self.table(name)
            levels = [each for each in (table, table.get("model"), table.get("text_config")) if isinstance(each, dict)]
            for role in _ROLES:
                values = (each if isinstance(each, list) else [each] for each in (level.get(role) for level in levels))
                if ids := frozenset(each for value in values for each in value if isinstance(each, int)):
                    found.append(NamedIds(role, f"{role} in {name}", ids))
        return found

    def is_copy_of(self, source: "TokenizerFiles") -> bool:
        """Whether all that it brings is the source's. It blocks."""
        if self.is_inside or source.is_inside or self.named_ids() != source.named_ids():
            return False
        names = (self.by_name.keys() | source.by_name.keys()) - {*GENERATION}
        return not self.has_vocabulary or self.has_same(source, names)

    def has_same(self, other: "TokenizerFiles", names: Iterable[str]) -> bool:
        """Whether each of these files is in neither, or in both with the same bytes. It blocks."""
        pairs = [(self.by_name.get(name), other.by_name.get(name)) for name in names]
        with suppress(OSError):
            return all(filecmp.cmp(own, its, shallow=False) if own and its else own == its for own, its in pairs)
        return False
