"""The program's files and the model, made ready to push. Both are private copies, since a build may overwrite them."""

import hashlib
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from paritop.core.concurrency import run_in_thread
from paritop.core.model import Model
from paritop.core.paths import StampedFiles, copy_hashed
from paritop.errors import ModelError
from paritop.runners.command import run_command
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.vendors.placeholders import expand
from paritop.targets.vendors.program import VendorProgram


def pushed_files(patterns: Sequence[str], files: Mapping[str, StampedFiles]) -> dict[str, Path]:
    """The files that the patterns name, by the name that each has on the device."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        if not files[pattern]:
            raise ModelError(f"there is no file at {pattern}. Build it, or correct `push` in paritop.toml")
        for path, _ in files[pattern]:
            if found.setdefault(path.name, path) != path:
                raise ModelError(f"`push` names two files called {path.name}, and all go into one folder. Keep one")
    return found


def snapshot(files: Mapping[str, Path], scratch: Path) -> FileBundle:
    """Copy the files to `scratch`, and return them as a bundle. It blocks."""
    digest = hashlib.sha256()
    scratch.mkdir()
    for name, path in sorted(files.items()):
        digest.update(os.fsencode(f"{name}\0{copy_hashed(path, scratch / name)}\0"))
    return FileBundle(digest.hexdigest(), {name: scratch / name for name in files})


async def prepared_model(tool: VendorProgram, model: Model, folder: Path, scratch: Path) -> FileBundle:
    """Run the tool's step on the host. It writes into an empty folder, so its result is never a stale one."""
    source, target = scratch / "source" / model.path.name, scratch / "prepared" / tool.prepared

    def copy_model() -> None:  # Some compilers rewrite the file that they read.
        target.parent.mkdir()
        for name in (model.path.name, *model.info.companions):
            (source.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.path.parent / name, source.parent / name)

    await run_in_thread(copy_model)
    others = await run_in_thread(lambda: tool.gather(folder, scratch))
    command = expand(tool.prepare, {"model": [str(source)], "prepared": [str(target)], **others})
    try:
        await run_command(command, folder, {}, tool.rule.prepare_timeout, lambda line: None, "prepare_timeout")
    except ModelError as problem:
        said = problem.message.replace(str(source), model.name)
        raise type(problem)(
            f"{model.name}: {said.rstrip('.')}. Check `prepare` in paritop.toml", problem.detail
        ) from None
    if not target.is_file() or not target.stat().st_size:
        raise ModelError(f"{model.name}: {command[0]} exited with status 0 but wrote no model. Check `prepare`")
    return await run_in_thread(lambda: snapshot({target.name: target}, scratch / "model"))
