"""A whole check with its layers on two transformers, beside a script and beside Polygraphy."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import onnx

from speed.rig import PARITOP, Cost, Rig, Row, cost
from speed.two_models import TOKENS

ROUNDS = 3
BASELINE = [sys.executable, "-P", Path(__file__).with_name("two_models.py")]


def measure(rig: Rig) -> Iterator[Row]:
    for title, source, converted in rig.transformers:
        folder = rig.folder()
        pair = [shutil.copy(each, folder) for each in (source, converted)]
        check = [*PARITOP, "check", *pair, "--no-devices"]
        rounds = [(cost(check), cost([*BASELINE, *pair])) for _ in range(ROUNDS)]
        ours, script = (Cost(*map(median, zip(*each, strict=True))) for each in zip(*rounds, strict=True))
        yield Row(f"{title}: a whole check with its layers", ours.seconds, "the script", script.seconds, 2.5)
        yield Row("Its peak memory", ours.peak, "the script's", script.peak, 2, "MB")
        if rig.polygraphy:
            theirs = _polygraphy(rig.polygraphy, *pair)
            yield Row("Its time", ours.seconds, "Polygraphy on all layers", theirs.seconds, 0.25)
            yield Row("Its peak memory", ours.peak, "Polygraphy's", theirs.peak, 1, "MB")


def _polygraphy(program: str, source: str, converted: str) -> Cost:
    """It runs one model at a time: the source's tensors go to a file, and the conversion's are held against them."""
    folder, graph = Path(source).parent, onnx.load(source).graph
    shapes = [
        f"{each.name}:[1,{TOKENS}]" for each in graph.input if each.type.tensor_type.elem_type == onnx.TensorProto.INT64
    ]
    common = ["--onnxrt", "--onnx-outputs", "mark", "all", *["--input-shapes"] * bool(shapes), *shapes]
    first = cost(
        [program, "run", source, *common, "--save-inputs", folder / "in.json", "--save-outputs", folder / "out.json"]
    )
    second = cost(
        [program, "run", converted, *common, "--load-inputs", folder / "in.json", "--load-outputs", folder / "out.json"]
    )
    (folder / "out.json").unlink()
    return Cost(first.seconds + second.seconds, max(first.peak, second.peak))
