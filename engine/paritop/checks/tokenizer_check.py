"""Comparing the tokenizer that a conversion brings with its source's, once for all the targets of a pair."""

import asyncio
from contextlib import suppress

import msgspec

from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckOptions, CheckSpec
from paritop.core.model import Model
from paritop.data.data_set import DataKind
from paritop.data.loading import load_data
from paritop.errors import ModelError, ParitopError
from paritop.formats.registry import FORMATS
from paritop.tokenizing.files import TokenizerFiles
from paritop.verdict.evidence import TokenizerEvidence, Untested

_MOST_CHARACTERS = 500_000
"""How much of the user's texts is tokenized for the comparison."""


async def compare_tokenizers(spec: CheckSpec, resources: CheckResources) -> TokenizerEvidence:
    options = spec.options
    source, converted = map(TokenizerFiles.of, (spec.source, spec.converted), options.own_files)
    is_folder = isinstance(spec.source, Model) and FORMATS[spec.source.format].folder_weights
    if is_folder and converted.has_vocabulary and not source.has_vocabulary:
        return TokenizerEvidence(gaps=(Untested("its tokenizer, since the source's folder has none"),))
    if not source.has_vocabulary or not converted.paths or source == converted:
        return TokenizerEvidence()

    async def work_out() -> TokenizerEvidence:
        if await asyncio.to_thread(converted.is_copy_of, source):
            return TokenizerEvidence()
        texts = await asyncio.to_thread(_users_texts, options)
        found = await resources.processors.tokenizers.ask("compare", [source, converted], texts)
        return msgspec.convert(found, TokenizerEvidence)

    try:
        key = source, converted, options.data, options.chosen.columns
        return await resources.cache.answer(spec.source, key, work_out)
    except ParitopError as problem:
        gap = Untested("its tokenizer", "The notes say why")
        return TokenizerEvidence(gaps=(gap,), notes=(f"Its tokenizer could not be compared: {problem.message}",))


def _users_texts(options: CheckOptions) -> list[str]:
    texts, size = [], 0
    with suppress(ModelError):  # The samples' run reports it.
        data = options.data and load_data(options.data, options.chosen.columns, frozenset())
        for item in data.items if data and data.kind is DataKind.TEXTS else ():
            if isinstance(item.content, tuple) and size < _MOST_CHARACTERS:
                texts += [each.encode(errors="replace").decode()[:_MOST_CHARACTERS] for each in item.content]
                size += sum(map(len, item.content))
    return texts
