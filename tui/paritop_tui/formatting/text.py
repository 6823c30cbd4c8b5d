"""Making strings from files, models and runtimes fit to show."""

import re

# Control characters, line separators, marks that reorder text, and the surrogates of undecodable file names.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str, *, lines: bool = False) -> str:
    """The text with whatever a terminal would act on spelled out. `lines` keeps the layout of a log."""
    if lines:
        plain = _COLOUR_CODE.sub("", text).replace("\r\n", "\n").expandtabs(4)
        return "\n".join(printable(line) for line in plain.split("\n"))
    return _UNSAFE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return match[0].encode("unicode_escape").decode()


def model_name(path: str) -> str:
    """A model's path for display.

    That of the watched folder itself is spelled out, since a lone dot is easy to miss.
    """
    return ". (this folder)" if path == "." else path


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
