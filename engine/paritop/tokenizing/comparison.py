"""Holding a conversion's tokenizer against its source's."""

from collections.abc import Iterator, Sequence

from paritop.core.tokenizer import Tokenizer
from paritop.results import Finding
from paritop.tokenizing.ends import named_id_faults, wrapping_faults
from paritop.tokenizing.splitting import added_token_faults, text_faults
from paritop.tokenizing.standard import Standard
from paritop.tokenizing.tables import merge_faults, score_faults, vocabulary_faults
from paritop.tokenizing.templates import is_rewritten, template_faults
from paritop.verdict.evidence import TokenizerEvidence, Untested

_REWRITTEN = Untested("its chat template, which is rewritten, beyond the chats that were tried")


def compare(source: Tokenizer, converted: Tokenizer, users_texts: Sequence[str]) -> TokenizerEvidence:
    """Compare two tokenizers. Only the first fault is given, since the others mostly follow from it."""
    standard = Standard(source)
    if fault := next(_faults(standard, converted), None):
        return TokenizerEvidence(fault=fault)
    for reading in converted.readings if users_texts else ():
        if fault := next(text_faults(standard, reading, users_texts), None):
            return TokenizerEvidence(fault=fault, quotes_data=True)
    if source.templates and converted.readings and converted.templates is None:
        standard.notes.append("It brings no tokenizer_config.json, and so no chat template.")
    return TokenizerEvidence(notes=tuple(standard.notes), gaps=(_REWRITTEN,) * is_rewritten(source, converted))


def _faults(standard: Standard, converted: Tokenizer) -> Iterator[Finding]:
    for test in (vocabulary_faults, merge_faults, score_faults, added_token_faults, text_faults, wrapping_faults):
        for reading in converted.readings:
            yield from test(standard, reading)
    yield from named_id_faults(standard, converted)
    yield from template_faults(standard.source, converted)
