"""Measure paritop beside what its users would otherwise run, and print the table of docs/speed.md.

    python benchmarks SOURCE.onnx CONVERTED.tflite [--only GROUP ...] [--onnx2tf PROGRAM] [--polygraphy PROGRAM]
                      [--transformer TITLE SOURCE.onnx CONVERTED.onnx]...

The pair is a faithful conversion with one image input. Run it on a quiet Linux machine, with an adb device attached.
"""

import argparse
import compileall
import os
import tempfile
from pathlib import Path

import paritop
import paritop_tui
from speed import cold, data, devices, endurance, giants, growth, history, large, many, requantized, saves, transformers
from speed.rig import Rig

GROUPS = {
    "saves": saves.measure,
    "cold": cold.measure,
    "many": many.measure,
    "large": large.measure,
    "transformers": transformers.measure,
    "requantized": requantized.measure,
    "giants": giants.measure,
    "growth": growth.measure,
    "data": data.measure,
    "history": history.measure,
    "devices": devices.measure,
    "endurance": endurance.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("converted", type=Path)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--onnx2tf", help="also time this program's own check")
    parser.add_argument("--polygraphy", help="also time its comparison of all layers")
    parser.add_argument("--transformer", nargs=3, action="append", default=[], metavar=("TITLE", "SOURCE", "CONVERTED"))
    args = parser.parse_args()
    for package in (paritop, paritop_tui):  # As pip does for an installed one.
        compileall.compile_dir(package.__path__[0], quiet=1)
    print("| Measure | paritop | Against | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(PARITOP_HOME=f"{scratch}/home", ORT_DISABLE_TELEMETRY="1")
        pairs = [(title, Path(source), Path(converted)) for title, source, converted in args.transformer]
        rig = Rig(args.source.resolve(), args.converted.resolve(), Path(scratch), args.onnx2tf, args.polygraphy, pairs)
        for name in args.only:
            for row in GROUPS[name](rig):
                print(row, flush=True)


if __name__ == "__main__":
    main()
