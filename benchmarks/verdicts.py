"""Measure how often verdicts are right, and print the table of docs/verdicts.md.

    python benchmarks/verdicts.py NETWORK.onnx... [--faults N] [--seed N] [--converters NAME...] [--scale SHARE...]

Each network goes through every converter as it is, and N times with one fault. NETWORK.npz holds its calibration
data: benchmarks/faults/networks.py writes both. With --scale, the only fault is that one kernel is larger by each of
these shares, which shows the faintest that is caught. The converter `nncf` needs the package of that name.
"""

import argparse
import json
import logging
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", NNCF_CI="1")

from faults import cases, scoring
from faults.converters import CONVERTERS
from faults.mutations import MUTATIONS, scaled_weights

_CONVERTERS = {each.name: each for each in CONVERTERS}
_MUTATIONS = {each.name: each for each in MUTATIONS}


def run_one(
    network: Path, converter: str, fault: str | float | None, seed: int, keep: Path | None
) -> scoring.Outcome | None:
    """`fault` is a kind's name, or the share by which a kernel is scaled. None if the converter itself fails."""
    logging.disable(logging.WARNING)
    mutation = scaled_weights(fault) if isinstance(fault, float) else _MUTATIONS.get(fault)
    name = f"{network.stem}-{converter}-{fault or 'faithful'}-{seed}".replace(" ", "_")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            case = cases.build(network, _CONVERTERS[converter], mutation, seed, Path(scratch, name))
        except Exception as problem:  # Each converter has classes of its own.
            print(f"{name} was not built: {problem!r:.300}", file=sys.stderr, flush=True)
            return None
        outcome = scoring.check(case)
        if keep and not outcome.right:
            shutil.move(Path(scratch, name), keep / name)
    print(json.dumps({"name": name, "right": outcome.right, **asdict(outcome)}), file=sys.stderr, flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", type=Path, nargs="+")
    parser.add_argument("--faults", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--converters", nargs="+", choices=_CONVERTERS, default=list(_CONVERTERS))
    parser.add_argument("--scale", type=float, nargs="+")
    parser.add_argument("--keep", type=Path, help="a folder for the conversions that paritop gets wrong")
    args = parser.parse_args()
    jobs = []
    for network in args.networks:
        if args.scale:
            jobs += [(network, name, share, args.seed) for name in args.converters for share in args.scale]
            continue
        planned = cases.plan(network, [_CONVERTERS[name] for name in args.converters], args.faults, args.seed)
        jobs += [(network, name, None, args.seed) for name in args.converters]
        jobs += [(network, each.name, kind.name, 1000 * args.seed + at) for at, (each, kind) in enumerate(planned)]
    with ProcessPoolExecutor() as pool:
        outcomes = [pool.submit(run_one, *job, args.keep) for job in jobs]
    print(*scoring.table([outcome for each in outcomes if (outcome := each.result())]), sep="\n")


if __name__ == "__main__":
    main()
