"""The commands that need no engine: `paritop record`, `advise`, `extract` and `init`."""

import os
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path

from paritop.advice import delivery
from paritop.advice.adviser import Adviser, require_count
from paritop.advice.checked_cell import inspected
from paritop.advice.obstacles import nothing_compared
from paritop.advice.surroundings import differences
from paritop.config import load, template
from paritop.core.paths import tidy_name
from paritop.engine import StrPath, file_named, folder_of_pair, model_named, require_folder, require_model, require_one
from paritop.errors import ParitopError, UsageError
from paritop.formats.registry import format_of, list_formats
from paritop.layers.inspector import LayerInspector
from paritop.layers.need import needs_inspection
from paritop.live.planning.models_folder import ModelsFolder
from paritop.live.single_pass import single_pass
from paritop.recorder import Recorder, recording_config
from paritop.results import HOST, Advice, Result, Verdict
from paritop.settings import Settings
from paritop.targets.inspected_model import ReportStep
from paritop.workspace.scan import identify
from paritop.workspace.snapshots import SnapshotStore


async def record(model: StrPath, destination: StrPath | None, target: str, settings: Settings) -> list[Path]:
    """Save a model's inputs and outputs on a target, beside it or in `destination`. Returns the new folders."""
    require_model(model := file_named(model))
    path = Path(os.path.abspath(model))  # noqa: PTH100
    # The recordings of a Hugging Face folder lie in it, and name the file that says what it is.
    main = found.files[0] if (found := identify(path)) and found.kind.folder_weights else path
    config = recording_config(main.parent, tidy_name(main.parent, str(path)))
    on_host = target in (HOST, *(each.name for each in config.target))
    settings = replace(settings, devices=() if on_host else [target])
    with closing(Recorder(Path(destination or main.parent), main.name)) as recorder:
        async with single_pass(ModelsFolder(main.parent, config), settings) as once:
            check = once.check(target, recorder.add)
            result = check if isinstance(check, Result) else await check.run()
        if result.verdict in (Verdict.ERROR, Verdict.SKIPPED) or not result.samples:
            raise ParitopError(f"Nothing was recorded: {result.message}", result.detail)
        return recorder.keep()


async def extract(source: StrPath, converted: StrPath, destination: StrPath, settings: Settings) -> Result:
    """Write the operator at fault to a new folder, as model.onnx and test_data_set_0. Returns the check's result."""
    if not ((kind := format_of(str(source := file_named(source)))) and kind.extractable):
        able = list_formats(lambda format: format.extractable)
        raise UsageError(f"{source} is not an {able} file, and only those can be cut. Name an {able} source")
    folder = Path(destination).absolute()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{destination} exists already. Remove it, or choose another folder")
    async with single_pass(folder_of_pair(source, converted), replace(settings, devices=())) as once:
        require_one(once.planner.pairs())
        check = once.check(HOST)
        result = check if isinstance(check, Result) else await check.run()
        if not isinstance(check, Result) and needs_inspection(check):
            async with aclosing(LayerInspector(once.workers)) as inspector:
                result = (await inspector.inspect(check, folder)).result(check.outputs.evidence)
    if not (folder / "model.onnx").exists():
        why = "; ".join([f"the verdict is {result.verdict} ({result.message})", *result.notes])
        raise ParitopError(f"Nothing was written, since no operator was found at fault: {why}", result.detail)
    return result


async def advise(
    source: StrPath,
    converted: StrPath,
    keep: int | None,
    settings: Settings,
    report: ReportStep,
    write: StrPath | None = None,
) -> Advice:
    """Advise which operators to keep in higher precision, and write the advised model to `write` if that is given.

    `keep` is the number of operators. If it is None, the number is chosen too.
    """
    require_count(keep)
    folder, conversion = folder_of_pair(source, converted := file_named(converted)), Path(converted).absolute()
    place = None
    if write is not None and (found := identify(conversion)):
        place = delivery.place_for(Path(write), conversion, found.kind)
        delivery.require_writable(place, conversion, found.kind)
    report("checking it as it is", 0)
    with closing(SnapshotStore()) as scratch:
        async with single_pass(folder, replace(settings, devices=())) as once:
            require_one(once.planner.pairs())
            check = once.check(HOST)
            if isinstance(check, Result):
                raise nothing_compared(check)
            adviser = Adviser(once.workers, once.resources, scratch.new_folder())
            await check.run()
            cell = await inspected(check, once.workers)
            advised = await adviser.advise(cell, keep, (place or conversion).name, report)
            if place is None:
                return advised.advice
            await delivery.deliver(advised, conversion, place)
    notes = differences(
        folder.config, folder_of_pair(source, place).config, Path(model_named(source)), conversion, place
    )
    return replace(advised.advice, notes=(*advised.advice.notes, *notes))


async def init(folder: StrPath) -> Path:
    """Write a commented paritop.toml for the models in a folder."""
    path = require_folder(folder) / load.FILE_NAME
    if path.exists():
        raise UsageError(f"{path} exists already. Edit it, or remove it first")
    models = ModelsFolder(path.parent)
    async with single_pass(models, Settings(devices=())) as once:
        text = template.render(once.planner.pairs(), models.plan.unpaired, models.models)
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as problem:
        raise UsageError(f"{path} cannot be written: {problem.strerror}. Check the folder's permissions") from None
    return path
