"""Fixtures that drive the real dashboard and the real command on the sample models."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from rich.cells import cell_len
from textual.widgets import Input

from paritop import Engine, Settings
from paritop_tui.dashboard.app import Dashboard
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.demo import BREAKABLE, SAMPLES

PATIENCE = 30
CONVERTER = """
import itertools, os, shutil, time
print("[red]reading[/] the graph")
with open("runs", "a") as runs:
    runs.write("x")
for number in itertools.count():
    if os.path.exists("flood"):
        print("layer", number)
    elif os.path.exists("hold"):
        time.sleep(0.01)
    else:
        break
shutil.copyfile("made.bytes", "net.tflite")
print("all written")
"""


class Viewer:
    """Sees what a user sees, and presses keys."""

    def __init__(self, pilot, stirred):
        self.pilot, self.app, self.board = pilot, pilot.app, pilot.app.board
        self._stirred = stirred

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.strips)

    @property
    def selection(self):
        return self.app.panels.matrix.cursor.selection

    def colours(self):
        styles = (segment.style for strip in self.strips for segment in strip if segment.text.strip())
        return {colour.triplet.hex for style in styles for colour in (style.color, style.bgcolor) if colour}

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await self.pilot.pause()

    async def type(self, text):
        """Answer the open prompt."""
        await self.until(lambda: isinstance(self.app.screen, PromptDialog))
        await self.press("end", "ctrl+u")
        self.app.screen.query_one(Input).insert_text_at_cursor(text)
        await self.press("enter")

    def listed(self):
        """The conversions that the matrix lists, from the top."""
        return [pair.converted for pair in self.app.panels.matrix.listed.pairs if pair.converted in self.text]

    async def click(self, text):
        y, line = next((y, strip.text) for y, strip in enumerate(self.strips) if text in strip.text)
        await self.pilot.click(offset=(cell_len(line.partition(text)[0]), y))
        await self.pilot.pause()

    async def until(self, condition):
        """Look again after each of the app's messages."""
        try:
            async with asyncio.timeout(PATIENCE):
                while not condition():
                    self._stirred.clear()
                    await self._stirred.wait()
        except TimeoutError:
            pytest.fail(f"gave up waiting, with this on screen:\n{self.text}")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def settled(self, cells):
        """Wait until so many cells have a current result, and the screen says so."""

        def done():
            overview, tally = self.app.header_bar.view, self.board.tally()
            idle = not tally.pending and not self.board.working
            return overview and overview.tally == tally and idle and len(self.board.cells) == cells

        await self.until(done)
        self.app.panels.sync()  # The other panels follow a frame later.
        await self.pilot.pause()

    async def reruns(self, key):
        """The conversions that get a new result when the key is pressed."""
        before = set(self.board.log)

        def logged():
            return {line.text.partition(" on ")[0] for line in self.board.log if line.verdict and line not in before}

        await self.press(key)
        await self.until(logged)
        await self.settled(len(self.board.cells))
        return logged()


@pytest.fixture
def dashboard():
    @asynccontextmanager
    async def open_dashboard(folder, size=(160, 48), demo=None, devices=(), **settings):
        stirred = asyncio.Event()
        async with Engine(folder, Settings(devices=devices, **settings)) as engine:
            app = Dashboard(engine.folder, demo)
            app.attach(engine)
            async with app.run_test(size=size, notifications=True, message_hook=lambda _: stirred.set()) as pilot:
                yield Viewer(pilot, stirred)

    return open_dashboard


@pytest.fixture
def snapshot():
    """PARITOP_UPDATE_SNAPSHOTS=1 writes them again."""

    def compare(name, text):
        path = Path(__file__).parent / f"snapshots/{name}.txt"
        if os.environ.get("PARITOP_UPDATE_SNAPSHOTS"):
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare


class Models:
    """A folder to put sample models in, under any names."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def source(self, name="net.onnx"):
        return self._copy("digits/digits.onnx", name)

    def faithful(self, name="net_good.tflite"):
        return self._copy(BREAKABLE, name)

    def faulty(self, name="net_wrong.tflite"):
        return self._copy("spare/digits_float32.tflite", name)

    def quantized(self, name="net_int8.onnx"):
        return self._copy("digits/digits_int8.onnx", name)

    def junk(self, name="net_junk.tflite"):
        (self.folder / name).write_bytes(b"not a model at all")
        return self.folder / name

    def configure(self, text):
        (self.folder / "next").write_text(text, encoding="utf-8")
        (self.folder / "next").replace(self.folder / "paritop.toml")

    def converter(self, arguments="", before=""):
        """A source whose converter goes on for as long as a file named `hold` or `flood` exists."""
        if not (self.folder / "convert.py").exists():
            self.source(), self.faithful("made.bytes")
            (self.folder / "convert.py").write_text(CONVERTER)
        command = json.dumps(f"'{sys.executable}' convert.py {arguments}".strip())
        self.configure(f'{before}\n[[pair]]\nsource = "net.onnx"\nconverted = "net.tflite"\nconvert = {command}\n')

    @property
    def conversions(self):
        runs = self.folder / "runs"
        return len(runs.read_text()) if runs.exists() else 0

    def _copy(self, sample, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(SAMPLES / sample, self.folder / name)


@pytest.fixture
def models(tmp_path):
    return Models(tmp_path / "models")


@pytest.fixture
def command():
    return [sys.executable, "-m", "paritop_tui"]


@pytest.fixture
def paritop(command):
    def run(*args, **options):
        return subprocess.run(
            [*command, *args], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE, **options
        )

    return run
