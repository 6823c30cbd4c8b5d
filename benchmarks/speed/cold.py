"""Starting up."""

import sys
from collections.abc import Iterator
from statistics import median

from speed.rig import PARITOP, Rig, Row, timed
from speed.terminal import Terminal

ROUNDS = 11
_BARE = """
from textual.app import App
from textual.widgets import Static

class Bare(App):
    def compose(self):
        yield Static("Quit")

Bare().run()
"""


def measure(rig: Rig) -> Iterator[Row]:
    folder = rig.pair().parent
    rounds = [(timed([*PARITOP, "check", folder, "--no-devices"]), rig.script("litert")) for _ in range(ROUNDS)]
    check, lean = map(median, zip(*rounds, strict=True))
    yield Row("Cold `paritop check`", check, "the lean script", lean, 1.3)
    yield Row("The same", check, "a script on TensorFlow", median(rig.script("tensorflow") for _ in range(3)), None)
    if rig.onnx2tf:
        convert = [rig.onnx2tf, "-i", "net.onnx", "-o", "out"]
        own = [timed([*convert, "-cotof"], rig.pair().parent) - timed(convert, rig.pair().parent) for _ in range(3)]
        yield Row("The same", check, "what `-cotof` adds to onnx2tf", median(own), None)
    commands = [*PARITOP, str(folder), "--no-devices"], [sys.executable, "-c", _BARE]
    ours, bare = map(median, zip(*([_first_paint(each) for each in commands] for _ in range(ROUNDS)), strict=True))
    yield Row("First paint of the dashboard", ours, "a bare Textual app", bare, 1.3)


def _first_paint(command: list[str]) -> float:
    with Terminal(command) as terminal:
        return terminal.wait_for("Quit") - terminal.started
