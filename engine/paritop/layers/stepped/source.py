"""The source of a stepped pair, as far as it can be looked into."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from paritop.core.model import Model
from paritop.core.watching import Change, Modules
from paritop.formats.runtimes.transformers import TRANSFORMERS
from paritop.layers.constants.comparison import new_file
from paritop.layers.stepped.graph_files import signatures_of
from paritop.layers.stepped.watched import WatchedDecoder, read_modules, watched_in_worker
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import ignore_stage


@dataclass(frozen=True)
class SteppedSource:
    """It holds its worker only while it is asked, since the check's reference needs the same one."""

    model: Model
    host: HostTarget
    timeout: float
    folder: Path

    @property
    def has_modules(self) -> bool:
        return self.host.runtime_for(self.model) == TRANSFORMERS.name

    async def modules(self) -> Modules:
        """A source that has none gives the constants of its files as its parameters."""
        assert self.model.decoder
        found = Modules({}, {}, {}, {})
        for at, signature in signatures_of(self.model.decoder).items():
            async with self.host.open(self.model.parts[at], self.timeout, ignore_stage) as session:
                if self.has_modules:
                    return await read_modules(session, new_file(self.folder))
                stored = await InspectedModel(session, signature.name).constants(new_file(self.folder), False)
            found.parameters.update({name + " " * at: place for name, place in stored.values.items()})
        return found

    @asynccontextmanager
    async def changed(self, change: Change) -> AsyncIterator[WatchedDecoder]:
        assert self.model.decoder
        async with self.host.open(self.model.parts[0], self.timeout, ignore_stage) as session:
            yield watched_in_worker(self.model.decoder, session, change)
