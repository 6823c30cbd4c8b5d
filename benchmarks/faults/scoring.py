"""Running paritop on cases, and the table of what it got right."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from faults.cases import Case


@dataclass(frozen=True)
class Outcome:
    case: Case
    verdict: str
    message: str
    blamed: list[str]
    """The operator and the tensor of `first_divergence`."""
    causes: list[str]

    @property
    def caught(self) -> bool:
        return self.verdict == "fail"

    @property
    def placed(self) -> bool:
        return self.case.fault is not None and not set(self.blamed).isdisjoint(self.case.fault.names)

    @property
    def right(self) -> bool:
        return self.caught and self.placed if self.case.fault else self.verdict in ("pass", "inconclusive")


def check(case: Case) -> Outcome:
    """With no configuration and no data."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "paritop_tui", "check", case.source, case.converted, "--json", "--no-devices"]
        done = subprocess.run(command, env=os.environ | {"PARITOP_HOME": home}, capture_output=True, check=False)
    (result,) = json.loads(done.stdout)["results"]
    found = result["first_divergence"]
    blamed = [found["node"], found["source"]] if found else []
    return Outcome(case, result["verdict"], result["message"], blamed, [each["message"] for each in result["findings"]])


def table(outcomes: Sequence[Outcome]) -> Iterator[str]:
    yield (
        "| Precision | Faults | Caught | Operator named | Passed | Faintest caught | Worst missed | Faithful "
        "| Wrongly failed |"
    )
    yield "| --- " * 9 + "|"
    for precision in [*dict.fromkeys(each.case.precision for each in outcomes), "all"]:
        chosen = [each for each in outcomes if precision in ("all", each.case.precision)]
        faulty, faithful = ([each for each in chosen if bool(each.case.fault) is side] for side in (True, False))
        caught, missed = (
            [each.case.fault.strength_db for each in faulty if each.caught is side] for side in (True, False)
        )
        cells = [
            precision,
            len(faulty),
            len(caught),
            sum(each.placed for each in faulty),
            sum(each.verdict == "pass" for each in faulty),
            f"{max(caught):.0f} dB" if caught else "",
            f"{min(missed):.0f} dB" if missed else "",
            len(faithful),
            sum(each.caught for each in faithful),
        ]
        yield f"| {' | '.join(map(str, cells))} |"
