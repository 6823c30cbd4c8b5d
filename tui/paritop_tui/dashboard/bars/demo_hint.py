"""The line that tells a newcomer what to press in the demo."""

from pathlib import PurePosixPath

from rich.text import Text
from textual.reactive import reactive
from textual.widget import Widget

from paritop_tui.demo import BREAKABLE
from paritop_tui.formatting.fit import first_fitting


class DemoHint(Widget):
    broken = reactive(False)

    def render(self) -> Text:
        verb = "repair" if self.broken else "break"
        name = PurePosixPath(BREAKABLE).name
        hint = Text.assemble("Press ", (" b ", "badge.pending"), f" to {verb} ", (name, "bold"))
        endings = (
            " on disk, and watch its row turn by itself. The folder above is a scratch copy, removed on exit.",
            " in the scratch folder above, and watch its row turn.",
            " in the scratch folder above.",
            "",
        )
        return first_fitting([hint + Text(ending, "muted") for ending in endings], self.size.width)
