"""Checking every case of a set, and counting what paritop got right.

Each entry of the set's truth.json has these fields, of which only `case` and `verdict` or `status` are needed:

- `case`: its folder under cases/, which holds the files `source` and `converted`.
- `verdict`: the right one, or a list of acceptable ones. `status` lists exit statuses instead, for a whole folder.
- `faithful`: no fault was put in, so no operator may be blamed, whatever the verdict.
- `fault` and `first_bad`: its kind, and the source's names that place it. `first_bad_converted` has the other side's.
- `precision`: the row of the table. Without it, the precision that paritop reports is used.
- `snr_db`: the worst output against the source's, on realistic inputs.
"""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from faults.scoring import Run, run_check


@dataclass(frozen=True)
class Scored:
    truth: dict[str, Any]
    run: Run

    @property
    def verdict(self) -> str:
        return self.run.result["verdict"]

    @property
    def precision(self) -> str:
        return self.truth.get("precision") or self.run.result.get("precision") or "unknown"

    @property
    def acceptable(self) -> list[str]:
        return [verdict] if isinstance(verdict := self.truth["verdict"], str) else verdict

    @property
    def faithful(self) -> bool:
        return self.truth.get("faithful", False) or "pass" in self.acceptable

    @property
    def condemned(self) -> bool:
        """A faithful conversion has an operator blamed, or fails though rounding has not ruined it."""
        return self.faithful and (bool(self.run.blamed) or (self.verdict == "fail" and "fail" not in self.acceptable))

    @property
    def placed(self) -> bool:
        converted = (self.run.result.get("first_divergence") or {}).get("converted")
        named = not set(self.run.blamed).isdisjoint(self.truth.get("first_bad") or ())
        return named or converted in (self.truth.get("first_bad_converted") or ())

    @property
    def miss(self) -> str | None:
        """What is wrong with paritop's answer."""
        if "status" in self.truth:
            right = self.run.status in self.truth["status"]
            return None if right else f"exit status {self.run.status}, not one of {self.truth['status']}"
        if self.verdict not in self.acceptable:
            return f"{self.verdict}, not {' or '.join(self.acceptable)}"
        if self.condemned:
            return f"faithful, but {self.run.blamed} is blamed"
        if self.truth.get("first_bad") and not self.placed:
            return f"placed at {self.run.blamed}, not at one of {self.truth['first_bad']}"
        return None


def _faithful(verdict: str) -> Callable[[Scored], bool]:
    return lambda each: each.faithful and not each.condemned and each.verdict == verdict


_COLUMNS: dict[str, Callable[[Scored], bool]] = {
    "Faithful": lambda each: each.faithful,
    "Pass": lambda each: _faithful("pass")(each) and "pass" in each.acceptable,
    "Inconclusive": _faithful("inconclusive"),
    "Failed or blamed": lambda each: each.condemned,
    "Under 12 dB, fail": _faithful("fail"),
    "Under 12 dB, pass": lambda each: _faithful("pass")(each) and "pass" not in each.acceptable,
    "Faults": lambda each: not each.faithful,
    "Caught": lambda each: not each.faithful and each.verdict == "fail",
    "Placed": lambda each: not each.faithful and each.placed,
    "Passed": lambda each: not each.faithful and each.verdict == "pass",
    "No verdict": lambda each: each.verdict not in ("pass", "inconclusive", "fail"),
}


def score(folder: Path, reports: Path, only: Sequence[str], jobs: int) -> None:
    """Print each miss as it comes, and then the table."""
    everything = json.loads((folder / "truth.json").read_text())
    chosen = [each for each in everything if any(part in each["case"] for part in only)]
    reports.mkdir(parents=True, exist_ok=True)
    scored = []
    with ThreadPoolExecutor(jobs) as pool:
        for each in pool.map(partial(_check, folder, reports), chosen):
            scored.append(each)
            if each.miss:
                figure = f" ({each.truth['snr_db']} dB)" if "snr_db" in each.truth else ""
                print(f"{each.truth['case']}{figure}: {each.miss}. {each.run.result['message']}", flush=True)
    print("", *table([each for each in scored if "status" not in each.truth]), "", sep="\n")
    seconds = sum(each.run.seconds for each in scored)
    print(f"{sum(not each.miss for each in scored)} of {len(scored)} are right. The checks took {seconds:.0f} s.")


def table(scored: Sequence[Scored]) -> Iterator[str]:
    yield f"| Precision | {' | '.join(_COLUMNS)} |"
    yield "| --- " * (len(_COLUMNS) + 1) + "|"
    for precision in [*sorted({each.precision for each in scored}), "all"]:
        row = [each for each in scored if precision in ("all", each.precision)]
        yield f"| {precision} | {' | '.join(str(sum(map(counts, row))) for counts in _COLUMNS.values())} |"


def _check(folder: Path, reports: Path, truth: dict[str, Any]) -> Scored:
    """On a copy, so that the case's name tells paritop nothing, and the set stays as it is."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder / "cases" / truth["case"], Path(scratch, "models"))
        run = run_check(str(copy), *(["--allow-commands"] if any(copy.glob("*.pt2")) else []))
    (reports / f"{truth['case']}.json").write_text(json.dumps(asdict(run), indent=1))
    return Scored(truth, run)
