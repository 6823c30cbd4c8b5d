"""Engine events as the JSON objects of `paritop watch --jsonl`."""

from dataclasses import asdict
from typing import Any

from paritop.events import (
    Activity,
    ConverterOutput,
    DevicesChanged,
    Event,
    Finished,
    Idle,
    Inspected,
    Inspecting,
    Pending,
    Planned,
    Reading,
    Unapproved,
)
from paritop_tui.formatting.units import stage_text


def to_json(event: Event) -> dict[str, Any] | None:
    """Strict JSON data, or None for a kind of event that has no line."""
    match event:
        case Finished(result, unchanged, inspecting):
            return {"event": "unchanged" if unchanged else "result", **result.to_json(), "inspecting": inspecting}
        case Inspected(result):
            return {"event": "layers", **result.to_json(), "inspecting": False}
        case Inspecting(cell, step, percent):
            return {
                "event": "inspecting",
                **cell.pair._asdict(),
                "target": cell.target,
                "step": step,
                "percent": percent,
            }
        case Idle():
            return {"event": "idle"}
        case Pending(cell, stage, done, total, partial, device):
            outputs = partial.to_json()["outputs"] if partial is not None else []
            return {
                "event": "pending",
                **cell.pair._asdict(),
                "device": device,
                "target": cell.target,
                "stage": stage_text(stage, event.percent),
                "done": done,
                "total": total,
                # Figures only: a verdict on some of the samples must not be mistaken for a result.
                "outputs": [{key: output[key] for key in ("source", "converted", "metrics")} for output in outputs],
            }
        case Planned(pairs, targets, unpaired, config_problem):
            return {
                "event": "planned",
                "pairs": [pair._asdict() for pair in pairs],
                "targets": list(targets),
                "unpaired": [asdict(model) for model in unpaired],
                "config_problem": config_problem,
            }
        case DevicesChanged():
            return {"event": "devices", **asdict(event)}
        case Activity(text, warning):
            return {"event": "log", "text": text, "warning": warning}
        case ConverterOutput(source, line):
            return {"event": "converter", "source": source, "line": line}
        case Reading(paths):
            return {"event": "reading", "paths": list(paths)}
        case Unapproved(texts):
            return {"event": "unapproved", "texts": list(texts)}
    return None
