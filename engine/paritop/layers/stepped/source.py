"""The source of a stepped pair, as far as it can be looked into."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from paritop.core.model import Model
from paritop.core.requests import from_text, to_text
from paritop.core.watching import Change, Modules
from paritop.formats.runtimes.transformers import TRANSFORMERS
from paritop.layers.constants.comparison import new_file
from paritop.layers.stepped.graph_files import signatures_of
from paritop.layers.stepped.watched import WatchedDecoder, read_modules, watched_in_worker
from paritop.targets.host import HostTarget
from paritop.targets.inspected_model import InspectedModel
from paritop.targets.target import ignore_stage

_CACHE_LOCKS: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True)
class SteppedSource:
    """The source decoder.

    It holds a worker only during each request, since the check's reference needs the same one.
    """

    model: Model
    host: HostTarget
    timeout: float
    folder: Path

    @property
    def has_modules(self) -> bool:
        return self.host.runtime_for(self.model) == TRANSFORMERS.name

    async def modules(self) -> Modules:
        """The source's modules. A source that has none gives the constants of its files as its parameters."""
        assert self.model.decoder
        if self.has_modules:
            return await self._kept_modules()
        found = Modules({}, {}, {}, {})
        for at, signature in signatures_of(self.model.decoder).items():
            async with self.host.open(self.model.parts[at], self.timeout, ignore_stage) as session:
                stored = await InspectedModel(session, signature.name).constants(new_file(self.folder), False)
            found.parameters.update({name + " " * at: place for name, place in stored.values.items()})
        return found

    async def _kept_modules(self) -> Modules:
        """Read the modules once for all of the source's conversions, and cache them beside its snapshot."""
        kept = self.model.path.with_name("modules")
        async with _CACHE_LOCKS.setdefault(kept, asyncio.Lock()):
            if not kept.exists():
                async with self.host.open(self.model.parts[0], self.timeout, ignore_stage) as session:
                    found = await read_modules(session, new_file(kept.parent))
                kept.with_suffix(".part").write_text(to_text(found))
                kept.with_suffix(".part").replace(kept)
        return from_text(kept.read_text(), Modules)

    @asynccontextmanager
    async def changed(self, change: Change) -> AsyncIterator[WatchedDecoder]:
        assert self.model.decoder
        async with self.host.open(self.model.parts[0], self.timeout, ignore_stage) as session:
            yield watched_in_worker(self.model.decoder, session, change)
