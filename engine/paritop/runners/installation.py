"""Which runtimes paritop's own environment has, and the commands that mend it. Nothing here imports one."""

import importlib.util
import sys
from pathlib import Path
from typing import NamedTuple

from paritop.core.programs import command_line
from paritop.errors import SEE_DOCTOR, UnavailableError
from paritop.formats.description import Runtime
from paritop.formats.registry import runtimes


class Overwritten(NamedTuple):
    """A package, such as onnxruntime-gpu, whose files were replaced by those of the plain one."""

    problem: str
    command: str


def is_installed(runtime: Runtime) -> bool:
    base = runtime.built_on
    return importlib.util.find_spec(runtime.package) is not None and (not base or is_installed(base))


def usable(runtime: Runtime) -> Runtime:
    """The runtime itself, or the one that stands in where it is missing."""
    if runtime.stand_in and not is_installed(runtime) and is_installed(other := runtimes()[runtime.stand_in]):
        return other
    return runtime


def require_installed(runtime: Runtime) -> None:
    if not is_installed(runtime):
        step = f"Install paritop with its extra, [{runtime.extra}]" if runtime.extra else SEE_DOCTOR
        other = ", or set `python` in paritop.toml to an environment that has it" if runtime.takes_users_python else ""
        raise UnavailableError(f"{runtime.title} is not installed. {step}{other}")


def pip_install(*arguments: str) -> str:
    """The `pip install` command for paritop's own environment, whichever environment is active."""
    return command_line(sys.executable, "-m", "pip", "install", *arguments)


def overwritten_builds() -> list[Overwritten]:
    """The ONNX Runtime builds that were overwritten.

    All install into one folder, and pip silently lets the last win.
    """
    found = importlib.util.find_spec("onnxruntime")
    records = sorted(Path(found.origin).parents[1].glob("onnxruntime_*.dist-info")) if found and found.origin else []
    return list(filter(None, map(_if_overwritten, records)))


def _if_overwritten(record: Path) -> Overwritten | None:
    from importlib.metadata import PathDistribution

    build = PathDistribution(record)
    cores = [file for file in build.files or () if file.match("onnxruntime/capi/onnxruntime_pybind11_state*")]
    if all(Path(file.locate()).stat().st_size == file.size for file in cores if Path(file.locate()).exists()):
        return None
    return Overwritten(
        f"onnxruntime has replaced {build.name} in paritop's environment, so its accelerators are gone there",
        pip_install("--force-reinstall", "--no-deps", f"{build.name}=={build.version}"),
    )
