"""The user's own code behind a converter or a function, found by reading it. Nothing here runs it."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from paritop.core.paths import FileStamp, StampedFiles, stamp, tidy_name
from paritop.core.programs import is_path

_SUFFIXES = (".py", ".ipynb", ".sh", ".bash", ".zsh", ".bat", ".cmd", ".ps1", ".js", ".mjs", ".pl", ".rb", ".mk")
_RECIPES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_WORD = re.compile(r"""[^\s"'`;&|()<>]+""")
_MAX_BYTES = 1 << 20


def scripts_of_command(folder: Path, command: Sequence[str]) -> StampedFiles:
    """The scripts that a command names, also within a `sh -c`, with all that they import or name in turn."""
    program = [folder / command[0]] if is_path(command[0]) and not Path(command[0]).is_absolute() else []
    words = [*command, *_WORD.findall(" ".join(command))]
    return with_imports(folder, [*program, *_named(folder, folder, words)])


def with_imports(folder: Path, scripts: Iterable[Path]) -> StampedFiles:
    """The scripts, and the local files that they import or name, recursively.

    Modules are looked for beside the first script that leads to them, and in `folder`, where the scripts run.
    """
    found: dict[Path, FileStamp] = {}
    pending = [(script, script.parent) for script in scripts]
    while pending:
        path, home = pending.pop()
        if (path := folder / tidy_name(folder, str(path))) in found or not (seen := stamp(path)):
            continue
        found[path] = seen
        if path.suffix.lower() != ".py":
            pending += [(each, each.parent) for each in _named(folder, path.parent, _words(path, seen))]
            continue
        for level, name in _imports(path, seen):
            roots = path.parents[level - 1 : level] if level else (home, folder)
            pending += [(each, home) for root in roots for each in _module_files(root, name)]
    return tuple(sorted(found.items()))


def _named(folder: Path, beside: Path, words: Sequence[str]) -> Iterator[Path]:
    for before, word in pairwise(["", *words]):
        if before == "-m":
            yield from _module_files(folder, f"{word}.__main__")
        yield from (folder / name for name in _RECIPES.get(word, ()))
        for path in (folder / word, beside / word.rpartition("/")[2]):  # As in "$(dirname "$0")/convert.py".
            if (seen := stamp(path)) and (word.lower().endswith(_SUFFIXES) or _has_shebang(path, seen)):
                yield path


def _module_files(root: Path, name: str) -> Iterator[Path]:
    """The files that importing a module may run, whether they exist or not."""
    for part in filter(None, name.split(".")):
        root /= part
        yield from (Path(f"{root}.py"), root / "__init__.py")


@lru_cache(4096)
def _imports(path: Path, seen: FileStamp) -> tuple[tuple[int, str], ...]:
    """The modules that a script imports, each with the number of its leading dots."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(_start(path, _MAX_BYTES))))
    except (SyntaxError, ValueError, RecursionError):  # Running it reports that.
        return ()
    plain = [(0, each.name) for node in nodes if isinstance(node, ast.Import) for each in node.names]
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    return (*plain, *((node.level, f"{node.module or ''}.{each.name}") for node in froms for each in node.names))


@lru_cache(256)
def _words(path: Path, seen: FileStamp) -> tuple[str, ...]:
    text = _start(path, _MAX_BYTES)
    return () if b"\0" in text else tuple(_WORD.findall(text.decode(errors="replace")))


@lru_cache(4096)
def _has_shebang(path: Path, seen: FileStamp) -> bool:
    return not path.suffix and _start(path, 2) == b"#!"


def _start(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""
