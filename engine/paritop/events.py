"""Everything that the engine tells its listeners. Later releases may add kinds: ignore those you do not know."""

from dataclasses import dataclass
from enum import StrEnum

from paritop.results import HOST, Cell, Pair, Result, Run, Unpaired


class Stage(StrEnum):
    """What a cell without a current result is doing, or waiting for. Later releases may add more."""

    WRITING = "writing"
    """One of its files is still being written."""
    CONVERTING = "converting"
    PAUSED = "paused"
    QUEUED = "queued"
    BUILDING = "building"
    """paritop's runner is being compiled for the device."""
    DOWNLOADING = "downloading"
    """A runtime is being fetched for the device."""
    PREPARING = "preparing"
    """The model is being translated for a vendor's program."""
    PUSHING = "pushing"
    LOADING = "loading"
    RUNNING = "running"
    PROBING = "probing"
    """The samples are in, and the inputs that are read off the graphs are being tried."""
    TESTING = "testing operators"
    """The outputs were not conclusive, so the verdict waits for the tests of the operators."""


class DeviceState(StrEnum):
    """The states of a device that paritop tells apart. The values are adb's words, and adb has further ones."""

    READY = "device"
    UNAUTHORIZED = "unauthorized"
    OFFLINE = "offline"
    ABSENT = "absent"
    """It was asked for by serial, and adb does not list it."""


@dataclass(frozen=True, kw_only=True)
class DeviceStatus:
    """A device, what it can run, and what stands in the way."""

    serial: str
    state: str
    """A `DeviceState`, or adb's word for another state, such as "recovery"."""
    name: str = ""
    platform: str = ""
    """Such as "Linux aarch64". Empty until the device has been asked."""
    runtimes: tuple[str, ...] = ()
    """Such as "litert 2.4.1"."""
    problem: str = ""
    """Why it cannot run some or all models, and what to do."""


class Event:
    """The base of all events."""


@dataclass(frozen=True)
class Planned(Event):
    """The rows or columns changed, or the first scan is over. There is one cell for each pair and target."""

    pairs: tuple[Pair, ...]
    targets: tuple[str, ...]
    unpaired: tuple[Unpaired, ...]
    config_problem: str = ""
    """What is wrong with paritop.toml, while the last good one stays in use."""


@dataclass(frozen=True)
class Pending(Event):
    """A cell has no current result: any earlier one is stale until the next `Finished`."""

    cell: Cell
    stage: Stage
    done: int = 0
    total: int = 0
    """Samples done, and to do. Both are 0 before the first has run."""
    partial: Result | None = None
    """The metrics so far. Its verdict is never `pass`, and is not final."""
    device: str = HOST
    percent: int | None = None
    """How much of a download is done, where its size is known."""


@dataclass(frozen=True)
class Finished(Event):
    """A cell has its current result."""

    result: Result
    unchanged: bool = False
    """A file was saved with the same content, so nothing ran and the last result stands."""
    inspecting: bool = False
    """Its layers are being inspected: an `Inspected` follows, unless a `Pending` comes first."""


@dataclass(frozen=True)
class Inspecting(Event):
    """How far a long inspection of a cell's layers has come. It changes nothing about the cell's result."""

    cell: Cell
    step: str
    """The step's description. A step repeats for each sample that is inspected."""
    percent: int
    """How much of that step is done."""


@dataclass(frozen=True)
class Inspected(Event):
    """A cell's result again, now with its layers. Its verdict is the same."""

    result: Result


@dataclass(frozen=True)
class Remembered(Event):
    """A cell's history: at the start, before any result, and after each change. Only an engine that watches tells it.

    It may name a cell that is no longer planned. Nothing in it is a current result.
    """

    cell: Cell
    saves: tuple[Run, ...]
    """The fullest run of each of its last 50 saves, oldest first. A save is one content of both models."""
    baseline: Run | None = None


@dataclass(frozen=True)
class DevicesChanged(Event):
    devices: tuple[DeviceStatus, ...]
    hint: str = ""
    """When there are no devices, why."""


@dataclass(frozen=True)
class Activity(Event):
    """A line for the log, such as which file caused a rerun."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class ConverterOutput(Event):
    """A line that the converter of `source` printed."""

    source: str
    line: str


@dataclass(frozen=True)
class Reading(Event):
    """New models are still being read, and are not yet among the pairs. Until none is left, pairs may change."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Unapproved(Event):
    """The commands of paritop.toml, and the models that can run code, which wait for approval. See `Engine.approve`."""

    texts: tuple[str, ...]


@dataclass(frozen=True)
class Idle(Event):
    """Nothing is left to do."""
