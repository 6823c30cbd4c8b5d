"""Finding and starting other programs, and the words of their command lines, on every operating system."""

import errno
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paritop.core import system

_NEW_PROCESS_GROUP, _NO_WINDOW = 0x00000200, 0x08000000
_WINDOWS_SUFFIXES = (".exe", ".com", ".bat", ".cmd")
_READ_BY_CMD = re.compile(r'[&|<>^%!"\r\n]')
_PLAIN_ON_WINDOWS = re.compile(r"[\w./\\:=+-]+")


def detached() -> dict[str, Any]:
    """The arguments of `Popen` that keep a child away from the terminal, and its Ctrl+C away from the child."""
    if system.NAME == system.WINDOWS:
        return {"creationflags": _NEW_PROCESS_GROUP | _NO_WINDOW}
    return {"start_new_session": True}


def environment_with(*additions: Mapping[str, str]) -> dict[str, str]:
    """The environment, with `additions`, for a child whose output paritop reads.

    It asks for UTF-8, since on Windows a piped Python would otherwise print in the ANSI code page.
    """
    parts = (os.environ, {"PYTHONIOENCODING": "utf-8:backslashreplace"}, *additions)
    windows = system.NAME == system.WINDOWS  # It takes Path and PATH for one variable.
    return {name.upper() if windows else name: value for part in parts for name, value in part.items()}


def is_path(word: str) -> bool:
    """Whether it names a file by its place, and not something that is searched for."""
    return "/" in word or (system.NAME == system.WINDOWS and "\\" in word)


def find_program(name: str, folder: Path, environment: Mapping[str, str]) -> str:
    """What a shell in this folder, with these variables, would start. Raises FileNotFoundError.

    Left alone, Windows would look beside the running Python first, and never at the child's own PATH.
    """
    suffixes = [""]
    if system.NAME == system.WINDOWS and not name.lower().endswith(_WINDOWS_SUFFIXES):
        suffixes = list(_WINDOWS_SUFFIXES)
    if is_path(name):
        candidates = [folder / (name + suffix) for suffix in suffixes]
        return str(next(filter(os.path.exists, candidates), candidates[0]))
    for place in filter(None, os.get_exec_path(environment)):
        for candidate in (folder / place.strip('"') / (name + suffix) for suffix in suffixes):
            if os.access(candidate, os.X_OK) and not candidate.is_dir():
                return str(candidate)
    raise FileNotFoundError(errno.ENOENT, "it is not on the PATH", name)


def require_plain_arguments(command: Sequence[str]) -> None:
    """Raise ValueError if a Windows batch file would get an argument that cmd.exe could take for a command."""
    is_batch = system.NAME == system.WINDOWS and command[0].lower().endswith((".bat", ".cmd"))
    if is_batch and (word := next(filter(_READ_BY_CMD.search, command), None)):
        raise ValueError(f"a batch file cannot safely be given {word!r}, so call its program directly")


def program_folders(venv: Path) -> list[Path]:
    """What activating a virtual environment, or one of conda's, puts on the PATH. It is empty for any other path."""
    if not any(os.path.exists(venv / marker) for marker in ("pyvenv.cfg", "conda-meta")):  # noqa: PTH110
        return []
    return [venv / "Scripts", venv, venv / "Library/bin"] if system.NAME == system.WINDOWS else [venv / "bin"]


def split_words(command: str) -> list[str]:
    """Split a command as a POSIX shell would, but on Windows keep backslashes for paths. Raises ValueError."""
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if system.NAME == system.WINDOWS:
        words.escape = ""
    return list(words)


def quote_word(word: str) -> str:
    """Quote a word for the user's shell, which on Windows is taken to be PowerShell."""
    if system.NAME == system.WINDOWS:
        if not word.isprintable():
            return '"' + "".join(each if each.isalnum() else f"`u{{{ord(each):x}}}" for each in word) + '"'
        return word if _PLAIN_ON_WINDOWS.fullmatch(word) else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    if word.isprintable():
        return shlex.quote(word)
    # A terminal would act on control characters when the line is pasted.
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def command_line(*words: str) -> str:
    """Join and quote words into a command that the user can paste into a shell."""
    line = " ".join(map(quote_word, words))
    return f"& {line}" if system.NAME == system.WINDOWS and line.startswith("'") else line
