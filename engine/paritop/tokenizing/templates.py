"""Comparing chat templates by what they write. transformers renders them, in Jinja's immutable sandbox."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from paritop.core.tokenizer import DEFAULT_TEMPLATE, Tokenizer
from paritop.results import Finding, FindingKind
from paritop.tokenizing.awkward import CHATS
from paritop.tokenizing.standard import shared_start

_DAY = datetime(2025, 1, 2)
_SHOWN = 40


def render(tokenizer: Tokenizer, messages: Sequence[object], settings: Mapping[str, object]) -> str:
    if not (template := (tokenizer.templates or {}).get(DEFAULT_TEMPLATE)):
        raise ValueError("the source has no chat template")
    return _render(template, messages, {**tokenizer.special, **settings})


def _render(template: str, messages: Sequence[object], settings: Mapping[str, object]) -> str:
    """Render a chat template. The date is fixed, so that every check gets the same text."""
    from transformers.utils.chat_template_utils import render_jinja_template

    given = {**settings, "strftime_now": lambda form: _DAY.strftime(form)}
    return str(render_jinja_template([messages], chat_template=template, **given)[0][0])


def rendered(template: str, special: Mapping[str, str]) -> dict[str, str | Exception]:
    """The text that a template renders for each test chat, or the error with which it refuses it."""
    found: dict[str, str | Exception] = {}
    for name, (messages, settings) in CHATS.items():
        try:
            found[name] = _render(template, messages, {**special, **settings})
        except Exception as problem:  # A template may raise anything.
            found[name] = problem
    return found


def template_faults(source: Tokenizer, converted: Tokenizer) -> Iterator[Finding]:
    for name, template in (source.templates or {}).items() if converted.templates is not None else ():
        what = "chat template" if name == DEFAULT_TEMPLATE else f"chat template {name}"
        fix = "Copy the source's: it is chat_template.jinja in a folder, and tokenizer.chat_template in a GGUF"
        # No format can leave a token without a name, so those that the source does not name are left out.
        special = {**source.special, **{k: v for k, v in converted.special.items() if k in source.special}}
        if (other := (converted.templates or {}).get(name)) == template and special == source.special:
            continue
        expected = {chat: text for chat, text in rendered(template, source.special).items() if isinstance(text, str)}
        if not other:
            shown = "".join(f"For {chat} the source writes {text[:200]!r}" for chat, text in [*expected.items()][:1])
            yield Finding(kind=FindingKind.CHAT_TEMPLATE, message=f"It has lost the {what}", evidence=shown, fix=fix)
            continue
        for chat, text in rendered(other, special).items():
            if (own := expected.get(chat, text)) != text:
                assert isinstance(own, str)
                first, wrapping = source.special.get("bos_token"), source.readings[0].wrapping
                is_doubled = first and text == first + own and (own.startswith(first) or (wrapping and wrapping.before))
                does = "writes a second first token" if is_doubled else "differs"
                step = fix if other != template else "Give its special tokens the source's names, such as bos_token"
                evidence = f"For {chat}, {_both(own, text)}"
                yield Finding(kind=FindingKind.CHAT_TEMPLATE, message=f"Its {what} {does}", evidence=evidence, fix=step)


def _both(own: str, other: str | Exception) -> str:
    start = max(shared_start(own, other) - _SHOWN, 0) if isinstance(other, str) else 0

    def part(text: str) -> str:
        return repr("…" * bool(start) + text[start : start + 2 * _SHOWN] + "…" * (len(text) > start + 2 * _SHOWN))

    theirs = part(other) if isinstance(other, str) else f"fails: {str(other)[:100]}"
    return f"the source writes {part(own)}, and the conversion {theirs}"


def is_rewritten(source: Tokenizer, converted: Tokenizer) -> bool:
    """Whether a template's code is not the source's. Comments and the spaces inside its tags do not count."""
    from jinja2 import Environment

    def code(template: str) -> list[tuple[str, str]]:
        tokens = Environment(trim_blocks=True, lstrip_blocks=True).lex(template)
        return [(kind, text) for _, kind, text in tokens if kind != "whitespace" and not kind.startswith("comment")]

    others = converted.templates or {}
    pairs = ((each, others.get(name, each)) for name, each in (source.templates or {}).items())
    return any(own != other and code(own) != code(other) for own, other in pairs)
