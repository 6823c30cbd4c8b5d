"""A [[pair]]'s `convert` as the command to run, the text to approve, and what its output depends on."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from paritop.config.schema import PairRule, split_command
from paritop.core.paths import FileStamp, StampedFiles, require_regular, stamp
from paritop.live.converters import Conversion, fill
from paritop.live.planning.scripts import scripts_of_command


def conversion(
    folder: Path,
    rule: PairRule,
    source: str,
    values: Mapping[str, str],
    own: Sequence[Path],
    extra: StampedFiles,
    made: Sequence[Path],
    is_folder: bool,
) -> Conversion:
    """Build the `Conversion` for a rule and a source.

    `values` fill the placeholders. `own` are the source model's files, and `extra` those of `depends`.
    """
    label, output = values["precision"], values["converted"]
    values = {**values, **{key: f"./{values[key]}" for key in ("source", "converted") if values[key].startswith("-")}}
    words = split_command(rule.convert) + split_command(rule.convert_args.get(label, ""))
    command = tuple(fill(word, values) for word in words)
    environment = {name: fill(value, values) for name, value in rule.convert_env.items()}
    extra = tuple(dict((*extra, *scripts_of_command(folder, command))).items())
    stamps = (*map(stamp, own), *(seen for _, seen in extra))
    recipe = (command, environment, [_hash(*entry) for entry in extra], *filter(None, [rule.convert_venv]))
    return Conversion(
        source=source,
        output=output,
        words=tuple(words),
        environment=rule.convert_env,
        values=values,
        venv=rule.convert_venv,
        timeout=rule.convert_timeout,
        text=_approval_text(rule, label),
        recipe=hashlib.sha256(ascii(recipe).encode()).hexdigest(),
        reads=frozenset(path for path, _ in extra),
        of_a_model=bool(own),
        may_rewrite=bool(own) and not is_folder,
        newest_input=max((seen.modified for seen in stamps if seen), default=0),
        made={file: stamp(file) for file in made},
    )


def _approval_text(rule: PairRule, label: str) -> str:
    """The text that the user approves. It holds all that decides what runs, so that no edit bypasses an approval."""
    text = "".join(f"{name}={value!r} " for name, value in rule.convert_env.items()) + rule.convert
    text += "".join(f" [{key}: {arguments}]" for key, arguments in rule.convert_args.items())
    used = text + rule.converted * ("{converted}" in text)
    meanings = {
        "{source}": f"= {rule.source}",
        "{converted}": f"= {rule.converted}",
        "{precision}": f"= {label}",
        "{stem}": f"of {rule.source}",
    }
    context = ", ".join(f"{key} {meaning}" for key, meaning in meanings.items() if key in used)
    return f"`{text}`" + (rule.convert_venv and f" in {rule.convert_venv}") + (context and f" with {context}")


@lru_cache(4096)
def _hash(path: Path, seen: FileStamp | None) -> str:
    try:
        require_regular(path)
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
