"""Telling a converter's rewrite of its source from a save that came while it ran, and keeping such a save."""

import shutil
from dataclasses import replace
from pathlib import PurePosixPath

from paritop.checks.check import Check
from paritop.checks.resources import CheckResources
from paritop.checks.spec import CheckOptions, CheckSpec
from paritop.config.schema import DefaultTolerance, PairRule, SharedOptions
from paritop.core.home import state_dir
from paritop.core.listing import matching
from paritop.core.model import Model, Precision, timeout_for
from paritop.errors import ModelError
from paritop.results import HOST, Cell, Pair, Verdict
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.verdict.decision import decide
from paritop.verdict.limits import LIMITS_DB

_SAMPLES = 3
"""Enough to reach the second size of a dynamic axis."""


async def computes_the_same(before: Model, after: Model, workers: HostWorkers) -> bool | None:
    """Whether two versions of a source give the same outputs, as after a rewrite.

    None if running them does not tell.
    """
    host = HostTarget(workers)
    rule = PairRule(source=before.name, tolerance=DefaultTolerance(db=LIMITS_DB[Precision.FP32]))
    options = CheckOptions(
        rule=rule, shared=SharedOptions(), samples=_SAMPLES, seed=0, timeout=timeout_for(before.size), reference=host
    )

    async def verdict(model: Model) -> Verdict:
        cell = Cell(Pair(before.name, model.name), HOST)
        check = Check(cell, CheckSpec(before, model, options, host), CheckResources(), None, lambda _: None)
        await check.run()
        return decide(replace(check.outputs.evidence, on_usual_kernels=None)).verdict  # Only the files matter here.

    found = await verdict(after)
    if found in (Verdict.PASS, Verdict.FAIL):
        return found is Verdict.PASS and _tensor_counts(before) == _tensor_counts(after)
    return False if await verdict(before) is Verdict.PASS else None


def keep_save(save: Model) -> ModelError:
    """Copy a snapshot to where it outlives paritop, and return what to tell the user. It blocks."""
    name = PurePosixPath(save.name)
    try:
        place = state_dir() / "saves" / save.digest[:12]
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(save.path.parent, place, copy_function=shutil.copy)
        for file in matching(place, f"{save.path.stem}*"):
            file.rename(place / (name.stem + file.suffix if save.path.is_file() else name.name or file.name))
        step = f"The save is kept in {place}. Copy it back"
    except OSError as problem:
        step = f"The save could not be kept ({problem.strerror}). Save it again"
    return ModelError(
        f"{save.name} was saved while it was being converted, and the converter then overwrote it with the older "
        f"model. {step}, and pass {{source}} to the converter, which then gets a copy"
    )


def _tensor_counts(model: Model) -> list[tuple[int, int]]:
    return [(len(signature.inputs), len(signature.outputs)) for signature in model.info.signatures]
