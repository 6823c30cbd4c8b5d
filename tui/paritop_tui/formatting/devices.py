"""A device in words, for the dashboard and for `paritop devices`."""

from rich.text import Text

from paritop.events import DeviceState, DeviceStatus
from paritop_tui.formatting.text import printable


def device_lines(device: DeviceStatus) -> list[Text]:
    """A heading, then what the device is, what it runs and what stands in the way."""
    attached = device.state == DeviceState.READY
    state = ("attached" if attached else printable(device.state), "muted" if attached else "warning")
    lines = [Text.assemble((printable(device.serial), "bold"), "  ", state)]
    if about := ", ".join(filter(None, (device.name, device.platform))):
        lines.append(Text(printable(about), "muted"))
    if device.runtimes:
        lines.append(Text(printable(", ".join(device.runtimes)), "muted"))
    if device.problem:
        lines.append(Text(printable(device.problem), "warning"))
    return lines
