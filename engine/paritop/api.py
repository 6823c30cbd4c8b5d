"""One-call forms of the engine, for scripts and tests."""

import asyncio
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from paritop.config import load, template
from paritop.engine import Engine, StrPath, require_folder, require_model
from paritop.errors import ParitopError, UsageError
from paritop.events import Planned
from paritop.live.loop import Loop
from paritop.recorder import Recorder, recording_config
from paritop.results import HOST, Report, Result, Verdict
from paritop.settings import Settings

T = TypeVar("T")


def compare(
    source: StrPath,
    converted: StrPath,
    *,
    samples: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    layers: Sequence[str] = (),
) -> Result:
    """Check one conversion on the host. A broken model is an `error` result; a wrong argument raises UsageError."""
    settings = Settings(samples=samples, seed=seed, timeout=timeout, devices=(), layers=layers)
    return _block(_once(Engine.for_pair(source, converted, settings))).results[0]


def check(folder: StrPath, settings: Settings | None = None) -> Report:
    """Check every pair in a folder once, as `paritop check` does."""
    return _block(_once(Engine(folder, settings, watch=False)))


async def record(model: StrPath, destination: StrPath | None, target: str, settings: Settings) -> list[Path]:
    """Save a model's inputs and outputs on a target, beside it or in `destination`. Returns the new folders."""
    require_model(model)
    path = Path(model).absolute()
    config = recording_config(path.parent, path.name)
    on_host = target in (HOST, *(each.name for each in config.target))
    loop = Loop(path.parent, replace(settings, devices=() if on_host else [target]), watch=False, fixed=config)
    with closing(Recorder(Path(destination or path.parent), path.name)) as recorder:
        loop.observer = target, recorder.add
        result = next(result for result in (await _once(Engine._around(loop))).results if result.target == target)
        if result.verdict in (Verdict.ERROR, Verdict.SKIPPED) or not result.samples:
            raise ParitopError(f"Nothing was recorded: {result.message}", result.detail)
        return recorder.keep()


async def extract(source: StrPath, converted: StrPath, destination: StrPath, settings: Settings) -> Result:
    """Write the operator at fault to a new folder, as model.onnx and test_data_set_0. Returns the check's result."""
    if not str(source).lower().endswith(".onnx"):
        raise UsageError(f"{source} is not an ONNX file, and only those can be cut. Name an ONNX source")
    folder = Path(destination).absolute()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{destination} exists already. Remove it, or choose another folder")
    engine = Engine.for_pair(source, converted, replace(settings, devices=()))
    engine._loop.extract_to = folder
    result = (await _once(engine)).results[0]
    if not (folder / "model.onnx").exists():
        why = "; ".join([f"the verdict is {result.verdict} ({result.message})", *result.notes])
        raise ParitopError(f"Nothing was written, since no operator was found at fault: {why}", result.detail)
    return result


async def init(folder: StrPath) -> Path:
    """Write a commented paritop.toml for the models in a folder."""
    path = require_folder(folder) / load.FILE_NAME
    if path.exists():
        raise UsageError(f"{path} exists already. Edit it, or remove it first")
    loop = Loop(path.parent, Settings(devices=()), watch=False)
    loop.paused = True
    async with Engine._around(loop) as engine:
        planned = [event async for event in engine.events() if isinstance(event, Planned)][-1]
        text = template.render(planned.pairs, planned.unpaired, loop.models)
    try:
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as problem:
        raise UsageError(f"{path} cannot be written: {problem.strerror}. Check the folder's permissions") from None
    return path


async def _once(engine: Engine) -> Report:
    async with engine:
        async for _ in engine.events():
            pass
        return engine.report()


def _block(work: Coroutine[Any, Any, T]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:  # A notebook already runs a loop in this thread.
        return thread.submit(asyncio.run, work).result()
