"""The formats that paritop knows, and the questions that are asked of them all.

Every answer is worked out from `FORMATS` when it is asked for, so `register` is all that a new format needs.
"""

from collections.abc import Callable
from pathlib import Path

from paritop.formats import (
    frozen_graph,
    gguf,
    hugging_face,
    keras,
    ncnn,
    onnx,
    openvino_ir,
    ort,
    pt2,
    pte,
    saved_model,
    tflite,
)
from paritop.formats.description import Format, Runtime

QUIET_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
"""Set in every runner, on the host and on devices, before a runtime loads."""

FORMATS: dict[str, Format] = {}
"""By name, in the order in which they are listed to users."""


def register(format: Format) -> None:
    """Make a format known, and with it the runtimes that it runs on."""
    FORMATS[format.name] = format


register(pt2.FORMAT)
register(onnx.FORMAT)
register(ort.FORMAT)
register(tflite.FORMAT)
register(keras.FORMAT)
register(saved_model.FORMAT)
register(frozen_graph.FORMAT)
register(openvino_ir.FORMAT)
register(pte.FORMAT)
register(ncnn.FORMAT)
register(hugging_face.FORMAT)
register(gguf.FORMAT)


def runtimes() -> dict[str, Runtime]:
    """Every runtime, by name."""
    return {runtime.name: runtime for format in FORMATS.values() for runtime in format.runs_on}


def format_of(path: str) -> Format | None:
    """The format of a file, by its suffix alone."""
    name = path.lower()
    return next((format for format in FORMATS.values() if name.endswith(format.suffixes)), None)


def near_miss_of(name: str) -> Format | None:
    """The format that people may take this file for, going by its suffix."""
    return next((format for format in FORMATS.values() if name.lower().endswith(format.near_misses)), None)


def near_miss_problem(path: Path, name: str) -> str:
    """A sentence on a file that is no model although people take it for one. It is empty for any other."""
    format = near_miss_of(path.name) or format_of(path.name)
    problem = format.why_not_a_model(path) if format and path.is_file() else ""
    return problem and f"{name} {problem}"


def format_of_model(path: str) -> Format:
    """The format of what is known to be a model, and may be gone. A Hugging Face folder is named by its main file,
    so a name with no known suffix was a SavedModel's.
    """
    marked = (each for each in folder_formats() if Path(path).name == each.folder_marker)
    return next(marked, None) or format_of(path) or next(each for each in folder_formats() if not each.folder_weights)


def is_made_from_folders(format: Format) -> bool:
    """Whether its only converter reads a Hugging Face folder, so that no name pairs its files with other models."""
    return format.usually_made_from in FORMATS and bool(FORMATS[format.usually_made_from].folder_weights)


def folder_formats() -> list[Format]:
    """The formats whose models are folders."""
    return [format for format in FORMATS.values() if format.folder_marker]


def known_suffixes() -> tuple[str, ...]:
    """The suffixes of all main files, in the order of conversion."""
    ordered = sorted(FORMATS.values(), key=lambda format: format.conversion_order)
    return tuple(suffix for format in ordered for suffix in format.suffixes)


def may_belong_to_model(path: Path) -> bool:
    """Whether a change to this file may change a model, judged by its path alone."""
    return format_of(path.name) is not None or any(
        path.suffix.lower() in format.companion_suffixes
        or path.name == format.folder_marker != ""
        or format.is_weights(path.name)
        or path.parent.name in format.folder_parts
        for format in FORMATS.values()
    )


def is_model_name(path: Path) -> bool:
    """Whether writing to this path would replace a model, or make a file that is taken for one."""
    format = format_of(path.name)
    return format is not None and not format.needs_content_marker(path)


def suggested_converter(source: str, converted: str) -> str | None:
    """The usual command that converts between the formats of these names."""
    commands = (format.converters.get((source, converted)) for format in FORMATS.values())
    return next(filter(None, commands), None)


def list_formats(wanted: Callable[[Format], bool] = lambda format: True) -> str:
    """Formats for a sentence, such as "ONNX, TFLite and Keras"."""
    titles = [format.plural or format.title for format in FORMATS.values() if wanted(format)]
    return " and ".join(filter(None, [", ".join(titles[:-1]), *titles[-1:]]))
