"""Running paritop on a case, with no configuration but the case's own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

from faults.cases import Case

_LIMIT_SECONDS = 600


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    """What `--json` printed. If it printed nothing of the kind, this has no results."""
    status: int | None
    """None if it ran out of time."""
    seconds: float
    stderr: str

    @property
    def result(self) -> dict[str, Any]:
        """That of the one pair, or a stand-in that says why there is none."""
        if len(results := self.report["results"]) == 1:
            return results[0]
        return {"verdict": f"{len(results)} results", "message": self.stderr.strip()[-300:]}

    @property
    def blamed(self) -> list[str]:
        """The source's names for the first divergence: its operator, its tensor and its module."""
        found = self.result.get("first_divergence") or {}
        return [found[field] for field in ("node", "source", "module") if found.get(field)]


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: str
    message: str
    blamed: list[str]
    causes: list[str]

    @property
    def caught(self) -> bool:
        return self.verdict == "fail"

    @property
    def placed(self) -> bool:
        return self.case.fault is not None and not set(self.blamed).isdisjoint(self.case.fault.names)


def run_check(*arguments: str) -> Run:
    """`paritop check` of this Python's environment, on the host alone, with a home that is thrown away."""
    command = [sys.executable, "-m", "paritop_tui", "check", *arguments, "--json", "--no-devices"]
    with tempfile.TemporaryDirectory() as home:
        started, environment = time.perf_counter(), os.environ | {"PARITOP_HOME": home}
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_LIMIT_SECONDS)
        except subprocess.TimeoutExpired:
            return Run({"results": []}, None, _LIMIT_SECONDS, "It ran out of time.")
        seconds = time.perf_counter() - started
    try:
        report = json.loads(done.stdout)
    except ValueError:
        report = {}
    return Run({"results": []} | report, done.returncode, seconds, done.stderr)


def check(case: Case) -> Outcome:
    run = run_check(case.source, case.converted)
    causes = [each["message"] for each in run.result.get("findings", ())]
    return Outcome(case, run.result["verdict"], run.result["message"], run.blamed, causes)
