"""The device panel: where checks can run, and what stands in the way."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text
from textual.app import ComposeResult
from textual.widgets import Static

from paritop.events import DevicesChanged, DeviceState
from paritop_tui.dashboard.widgets.scroll_panel import ScrollPanel
from paritop_tui.formatting.devices import device_lines
from paritop_tui.formatting.text import printable


class DevicesPanel(ScrollPanel):
    _shown: DevicesChanged | None = None

    def compose(self) -> ComposeResult:
        yield Static(_describe(DevicesChanged(())))

    def show(self, found: DevicesChanged | None) -> None:
        if found is not None and found is not self._shown:
            self._shown = found
            self.query_one(Static).update(_describe(found))


def _describe(found: DevicesChanged) -> Group:
    lines: list[RenderableType] = [Text.assemble(("● ", "accent"), ("host", "bold"), ("  this computer", "muted"))]
    for device in found.devices:
        heading, *rest = device_lines(device)
        ready = device.state == DeviceState.READY and not device.problem
        lines.append(Text.assemble(("● ", "accent") if ready else ("○ ", "warning"), heading))
        lines += [Padding(line, (0, 0, 0, 2)) for line in rest]
    if not found.devices:
        lines.append(Text("○ no adb device in use", "muted"))
        if found.hint:
            lines.append(Padding(Text(printable(found.hint), "muted"), (0, 0, 0, 2)))
    return Group(*lines)
