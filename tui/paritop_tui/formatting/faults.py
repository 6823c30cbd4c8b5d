"""What the inspection of a result's layers found, in words."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from paritop.results import Result
from paritop_tui.formatting.blocks import facts
from paritop_tui.formatting.text import printable


def has_fault(result: Result | None) -> bool:
    return result is not None and bool(result.first_divergence or result.findings)


def fault_line(result: Result) -> str:
    """The operator and the first finding."""
    found = result.first_divergence
    operator = f"{found.node} ({found.op})" if found else ""
    return ": ".join(filter(None, (operator, result.findings[0].message if result.findings else "")))


def describe_fault(result: Result, *, airy: bool) -> Iterator[RenderableType]:
    """The fix stands above the evidence, which can be long."""
    if found := result.first_divergence:
        operator = Text.assemble((printable(found.node), "fail"), f" ({printable(found.op)})")
        operator.stylize("bold")
        if not found.confirmed:
            operator.append(", or an operator next to it", "muted")
        yield facts(at_fault=operator)
    for finding in result.findings:
        evidence = Text(("\n" if airy else "; ").join(map(printable, finding.evidence.split("; "))), "muted")
        label = "cost" if finding.kind in ("cost", "accumulates") else "cause"
        yield facts(**{label: Text(printable(finding.message), "bold")}, fix=finding.fix, evidence=evidence)
    if found:
        cause = "" if result.findings else "none of the known causes explains it"
        yield facts(cause=cause, seen_at=f"{found.source} → {found.converted}")
