"""What the inspection of a result's layers found, in words."""

from paritop.results import Divergence, Finding, FindingKind, Result
from paritop_tui.formatting.text import printable


def has_fault(result: Result | None) -> bool:
    return result is not None and bool(result.first_divergence or result.findings)


def is_cost(finding: Finding) -> bool:
    """Whether a finding only tells where faithful rounding loses most, and is no fault."""
    return finding.kind in (FindingKind.COST, FindingKind.ACCUMULATES)


def place_of(found: Divergence) -> tuple[str, str]:
    """What is at fault and then more about it, in the user's own PyTorch code where that is known."""
    name, kind = (found.module, found.module_type) if found.module else (found.node, found.op)
    more = f" ({kind})" if kind else ""
    if found.delegate and not found.module:
        name, more = f"a subgraph that {found.delegate} runs", ""
    return printable(name), printable(more + (f", {found.location}" if found.location else ""))


def doubt_about(found: Divergence) -> str:
    if found.delegate:
        return printable(f", somewhere in what {found.delegate} runs") if found.module else ""
    return "" if found.confirmed else ", or an operator next to it"


def fault_line(result: Result) -> str:
    """The operator and the first cause."""
    found = result.first_divergence
    operator = "".join(place_of(found)) if found else ""
    cause = next((each.message for each in result.findings if not is_cost(each)), "")
    return ": ".join(filter(None, (operator, cause)))
