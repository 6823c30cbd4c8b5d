"""Turning changes of state into events, each told once."""

import asyncio
from collections.abc import Mapping

from paritop.events import Activity, DevicesChanged, Event, Idle, Planned, Reading, Unapproved
from paritop.results import Pair


class EventQueue:
    def __init__(self) -> None:
        self.queue: asyncio.Queue[Event | BaseException] = asyncio.Queue()
        self._idle = False
        self._last: dict[type[Event], Event] = {Unapproved: Unapproved(()), Reading: Reading(())}
        self._contents: dict[str, object] | None = None

    def emit(self, event: Event) -> None:
        if not (self._idle and isinstance(event, Idle)):
            self._idle = isinstance(event, Idle)
            self.queue.put_nowait(event)

    def expect_idle(self) -> None:
        """Make sure that an `Idle` follows a request, even if that turns out to need no work."""
        self._idle = False

    def state(self, event: Planned | DevicesChanged | Reading | Unapproved) -> None:
        """Emit it, unless it is what listeners already know."""
        before = self._last.get(type(event))
        if event == before:
            return
        if isinstance(event, DevicesChanged):
            old = {each.serial: each.state for each in before.devices} if isinstance(before, DevicesChanged) else {}
            new = {each.serial: each.state for each in event.devices}
            for serial in sorted(old | new):
                if old.get(serial) != (state := new.get(serial)):
                    self.emit(Activity(f"{serial} is {'attached' if state == 'device' else state or 'gone'}"))
        self._last[type(event)] = event
        self.emit(event)

    def files(self, contents: Mapping[str, object], checks: Mapping[Pair, int], paused: bool) -> None:
        """Say which file is the cause of which checks. A file whose content is not yet known has a false value."""
        before, self._contents = self._contents, {name: content for name, content in contents.items() if content}
        if before is None:
            return
        for name in sorted(before | self._contents):
            if name not in contents:
                self.emit(Activity(f"{name} was removed"))
            elif before.get(name) != contents[name]:
                count = sum(number for pair, number in checks.items() if name in pair)
                effect = f": {count} check{'s' * (count != 1)} {'waiting' if paused else 'to run'}" if count else ""
                self.emit(Activity(f"{name} {'changed' if name in before else 'appeared'}{effect}"))
