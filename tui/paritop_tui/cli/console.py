"""The Rich console of the commands that print. Style names are those of the dashboard, in the terminal's colours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from paritop_tui.formatting.text import printable

_THEME = Theme(
    {
        "pass": "green",
        "fail": "bold red",
        "error": "bold magenta",
        "inconclusive": "yellow",
        "skipped": "dim",
        "pending": "blue",
        "warning": "yellow",
        "muted": "dim",
    }
)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, the status of a failed check


def make_console(*, stderr: bool = False) -> Console:
    return _Console(stderr=stderr, theme=_THEME, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def progress(console: Console, text: str) -> Iterator[Callable[[str], None]]:
    """A line with a spinner, gone at the end. It is drawn only on a real terminal."""
    if not console.file.isatty():
        yield lambda _text: None
        return

    def line(text: str) -> Text:
        shown = Text(printable(text))
        shown.truncate(console.width - 3, overflow="ellipsis")
        return shown

    with console.status(line(text), spinner_style="pending") as spinner:
        yield lambda text: spinner.update(line(text))
