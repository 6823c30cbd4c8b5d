"""Measure how often verdicts are right, on architectures that paritop's rules were not written for.

    python benchmarks/verdicts.py build SETS --libraries timm transformers [--groups GROUP...]
    python benchmarks/verdicts.py build SETS --libraries keras [--groups GROUP...]
    python benchmarks/verdicts.py score SETS/development REPORTS [--jobs N] [--only PART...]

A hash of its name puts each architecture in the group "development" or "held-out", and `build` writes a folder for each
group. Work on the first. Score the second once, and publish that figure. If you then mend a miss, add architectures
with `added_to="held-out-2"` and build that group for the next figure.

`build` downloads nothing. It needs torch, onnxscript, timm, transformers, onnxruntime, openvino, nncf, ai-edge-litert
and onnx2tf (on the PATH, or named by ONNX2TF); for Keras, tensorflow and tf2onnx. Run it again if a converter crashes
it: it goes on from there. What could not be built is in not-built.json, and is tried again if you remove it from that
file.

`score` takes any folder with truth.json and cases/. It lets paritop load the `.pt2` files in it, which can run code.

The faults are model-written, and the labels come from running the models.
"""

import argparse
import logging
import os
import warnings
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1", HF_HUB_OFFLINE="1")

from architectures import building, catalogue, scores


def build(sets: Path, groups: list[str], libraries: list[str]) -> None:
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for group in groups:
        for library in libraries:
            building.Set(sets / group).build(catalogue.architectures(library, group))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    builder, scorer = verbs.add_parser("build"), verbs.add_parser("score")
    builder.add_argument("sets", type=Path)
    builder.add_argument("--libraries", nargs="+", choices=catalogue.LIBRARIES, required=True)
    builder.add_argument("--groups", nargs="+", default=catalogue.HALVES)
    scorer.add_argument("set", type=Path)
    scorer.add_argument("reports", type=Path, help="a folder for each case's report and time")
    scorer.add_argument("--jobs", type=int, default=1)
    scorer.add_argument("--only", nargs="+", default=[""], metavar="PART", help="cases whose names have one of these")
    args = parser.parse_args()
    if args.verb == "score":
        scores.score(args.set, args.reports, args.only, args.jobs)
    elif "keras" in args.libraries and len(args.libraries) > 1:
        parser.error("build keras by itself: PyTorch and TensorFlow cannot share a process")
    else:
        build(args.sets, args.groups, args.libraries)


if __name__ == "__main__":
    main()
