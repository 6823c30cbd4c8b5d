"""Time one feature through each interface, beside the plainest script, and print a row for docs/speed.md.

    python benchmarks/features.py TITLE FOLDER SOURCE CONVERTED [--data DATA] [--gpu] [--reports] [--rounds N]

The two models are given by their paths in the folder, which holds no other pair. Each time runs from a cold start to
the final verdict, and is the best of the rounds, in which the script and the interfaces take turns. The conversion must
not fail, since the dashboard shows a failure before its layers are tested.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed.rig import PARITOP, timed
from speed.terminal import Terminal

SCRIPTS = Path(__file__).with_name("speed")
_LIBRARY = """
import sys, paritop
settings = paritop.Settings(devices=[], allow_commands=True, data=sys.argv[2] or None, accelerators=sys.argv[3:])
print(paritop.check(sys.argv[1], settings).exit_status)
"""
_REPORTS = ("junit", "markdown", "html", "model-explorer", "save-baseline")


def script(args: argparse.Namespace) -> float:
    source, converted = args.folder / args.source, args.folder / args.converted
    option = (
        ["gpu"] if args.gpu else [args.data.parent if args.data.suffix == ".yaml" else args.data] if args.data else []
    )
    program = SCRIPTS / ("plain_decoders.py" if source.is_dir() else "plain.py")
    return timed([sys.executable, "-P", program, source, converted, *option])


def flags(args: argparse.Namespace) -> list[str | Path]:
    data = ["--data", args.data] if args.data else []
    return [args.folder, "--no-devices", "--allow-commands", *data, *["--accelerator", "gpu"] * args.gpu]


def command_line(args: argparse.Namespace) -> float:
    reports = [f"--{name}={os.environ['PARITOP_HOME']}/{name}.out" for name in _REPORTS] if args.reports else []
    started = time.perf_counter()
    done = subprocess.run([*PARITOP, "check", *flags(args), *reports], capture_output=True, text=True)
    assert done.returncode in (0, 3) and "error" not in done.stdout.splitlines()[-1], done.stdout + done.stderr
    return time.perf_counter() - started


def dashboard(args: argparse.Namespace) -> float:
    with Terminal([*PARITOP, *flags(args)]) as terminal:
        return terminal.wait_for(("ALL PASS", "WITH GAPS", "UNPROVEN")) - terminal.started


def library(args: argparse.Namespace) -> float:
    return timed([sys.executable, "-c", _LIBRARY, args.folder, args.data or "", *["gpu"] * args.gpu])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("title")
    for name in ("folder", "source", "converted", "--data"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--gpu", action="store_true", help="also run on the host's GPU")
    parser.add_argument("--reports", action="store_true", help="write every report, which only `check` does")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    ways = [script, command_line, *(() if args.reports else (dashboard, library))]
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(args.rounds):
        for way, own in zip(ways, times, strict=True):
            with tempfile.TemporaryDirectory() as home:
                os.environ.update(PARITOP_HOME=home, ORT_DISABLE_TELEMETRY="1")
                own.append(way(args))
    plain, *ours = map(min, times)
    ratios = [f"{each / plain:.1f}" for each in ours]
    print(f"| {args.title} | {plain:.1f} s | {' | '.join([*ratios, '', ''][:3])} |")


if __name__ == "__main__":
    main()
