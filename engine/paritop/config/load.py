"""Reading paritop.toml, and saying where and how it is wrong."""

import bisect
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from paritop.config.schema import Config
from paritop.core.paths import require_regular
from paritop.errors import UsageError
from paritop.results import HOST

FILE_NAME = "paritop.toml"
MAX_BYTES = 1 << 20
Key = tuple[str | int, ...]
_WORDS = {
    "`object`": "a table", "`array`": "a list", "`str`": "text in quotes", "`int`": "a whole number",
    "`float`": "a number", "`bool`": "true or false", " | null": "", "Object ": "", "field ": "key ",
}  # fmt: skip


def load(folder: Path) -> Config:
    path = folder / FILE_NAME
    try:
        require_regular(path)
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{FILE_NAME} is past the limit of 1 MB. Use globs in place of long lists")
        text = path.read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        return Config()
    except OSError as problem:
        raise UsageError(f"{FILE_NAME} cannot be read: {problem.strerror}. Check its permissions") from None
    except UnicodeDecodeError:
        raise UsageError(f"{FILE_NAME} is not UTF-8 text. Save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as problem:
        raise UsageError(_syntax_message(str(problem), text)) from None
    try:
        config = msgspec.convert(table, Config)
        mistake = next(_cross_checks(config), None)
    except msgspec.ValidationError as problem:
        mistake = _find(table, inspect.type_info(Config), ()) or ((), str(problem))
    if mistake:
        key, why = mistake
        dotted = ".".join(part for part in key if isinstance(part, str))
        raise UsageError(f"{FILE_NAME}, line {_line(text, key)}: {dotted}: {why}")
    return config


def ignore_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A function that tells whether these patterns, written as in a .gitignore, leave a path out."""
    if not patterns:
        return lambda name: False
    from pathspec import GitIgnoreSpec  # It is slow to import, and most folders have no patterns.

    return GitIgnoreSpec.from_lines(pattern.replace("\\", "/") for pattern in patterns).match_file


def suggest(word: str, choices: Iterable[str]) -> str:
    options = list(choices)
    close = get_close_matches(word, options, 1) or [each for each in options if each.lower() == word.lower()]
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(options[:40]) or 'nothing'}"


def _syntax_message(problem: str, text: str) -> str:
    found = re.search(r" \(at line (\d+), column \d+\)", problem)
    number = int(found[1]) if found else text.count("\n") + 1
    line = text.split("\n")[number - 1].strip()
    advice = "Text needs straight quotes, and each key = value its own line"
    if "\\" in line:
        advice = "Write paths with forward slashes"
    elif "\xa0" in line:
        advice = "Replace its no-break space with an ordinary one"
    elif "overwrite" in problem or "twice" in problem:
        advice = "A key or a table is given twice. Each pair starts with [[pair]]"
    return f"{FILE_NAME}, line {number}: {problem.partition(' (at ')[0]}, in `{line[:80]}`. {advice}"


def _find(value: Any, kind: inspect.Type, key: Key) -> tuple[Key, str] | None:
    """The deepest part of `value` that is not of its type. msgspec's own message leaves out the keys of tables."""
    options = [each for each in getattr(kind, "types", [kind]) if not isinstance(each, inspect.NoneType)]
    structs = [each for each in options if isinstance(each, inspect.StructType)]
    if structs and isinstance(value, dict):
        tags = {str(each.tag): each for each in structs}
        if structs[0].tag_field and str(value.get("rule")) not in tags:
            return key, f"it needs a known `rule`. {suggest(str(value.get('rule')), tags)}"
        return _find_in_struct(value, tags.get(str(value.get("rule")), structs[0]), key)
    if isinstance(options[0], inspect.DictType) and isinstance(value, dict):
        for name, item in value.items():
            here = (*key, name)
            if found := _find(name, options[0].key_type, here) or _find(item, options[0].value_type, here):
                return found
    elif isinstance(options[0], inspect.VarTupleType) and isinstance(value, list):
        for index, item in enumerate(value):
            if found := _find(item, options[0].item_type, (*key, index)):
                return found
    elif isinstance(options[0], inspect.VarTupleType) and isinstance(value, dict) and len(key) == 1:
        return key, f"write [[{key[0]}]], with double brackets"
    elif isinstance(options[0], inspect.LiteralType) and value not in options[0].values:
        return key, f"{value!r} is not known. {suggest(str(value), map(str, options[0].values))}"
    return None


def _find_in_struct(value: dict[str, Any], struct: inspect.StructType, key: Key) -> tuple[Key, str] | None:
    fields = {field.name: field for field in msgspec.structs.fields(struct.cls)}
    for name, item in value.items():
        if name == struct.tag_field:
            continue
        if name not in fields:
            misplaced = key and name in Config.__struct_fields__
            advice = "Move it above the first [table]" if misplaced else suggest(name, fields)
            return (*key, name), f"unknown key. {advice}"
        if found := _find(item, inspect.type_info(fields[name].type), (*key, name)):
            return found
        if why := _refusal(item, fields[name].type):
            return (*key, name), why
    if why := _refusal(value, struct.cls):
        named = re.match(r"`(\w+)`", why)
        return ((*key, named[1]) if named and named[1] in value else key), why
    return None


def _refusal(value: Any, annotation: Any) -> str:
    try:
        msgspec.convert(value, annotation)
    except msgspec.ValidationError as problem:
        why = str(problem).partition(" - at `")[0].replace(" | null", "")
        for jargon, words in _WORDS.items():
            why = why.replace(jargon, words)
        return why
    return ""


def _cross_checks(config: Config) -> Iterator[tuple[Key, str]]:
    for index, pattern in enumerate(config.ignore):
        try:
            ignore_matcher([pattern])
        except (ValueError, re.error):
            yield ("ignore", index), f"{pattern!r} is no pattern. Write it as in .gitignore"
    targets = [target.name for target in config.target]
    for table, names in (("target", targets), ("runner", [runner.name for runner in config.runner])):
        for index, name in enumerate(names):
            if name in names[:index]:
                yield (table, index, "name"), f"{name} is given twice. Rename one"
    for index, rule in enumerate(config.pair):
        precisions = rule.precisions or config.precisions
        if rule.reference and rule.reference not in (HOST, *targets):
            yield ("pair", index, "reference"), f"no such target. {suggest(rule.reference, (HOST, *targets))}"
        if rule.uses_precision and not precisions:
            yield ("pair", index, "converted"), '{precision} needs a list, like precisions = ["fp32", "fp16"]'
        elif rule.uses_precision and "{precision}" not in rule.converted and len(precisions) > 1:
            yield ("pair", index, "converted"), "each precision needs its own file. Put {precision} in the path"
        for name in rule.convert_args:
            if name not in precisions:
                yield ("pair", index, "convert_args", name), f"not in `precisions`. {suggest(name, precisions)}"


def _line(text: str, key: Key) -> int:
    """The line that sets a key. tomllib keeps no positions, so find the shortest start of the file that has it."""
    lines = text.split("\n")

    def has_key(count: int) -> bool:
        for end in range(count, min(count + 200, len(lines)) + 1):  # Finish a value that spans lines.
            try:
                value: Any = tomllib.loads("\n".join(lines[:end]))
                for part in key:
                    value = value[part]
            except tomllib.TOMLDecodeError:
                continue
            except LookupError:
                return False
            return True
        return False

    return min(bisect.bisect_left(range(len(lines) + 1), True, lo=1, key=has_key), len(lines))
