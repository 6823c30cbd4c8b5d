"""What a result says about GPUs: what ran on one, and whether float16 would hold the model."""

from paritop.results import Result
from paritop_tui.formatting.text import count, printable


def adapter(result: Result) -> str:
    found = result.acceleration
    return printable(", ".join(filter(None, (found.adapter, "software" * found.is_software)))) if found else ""


def share_taken(result: Result) -> str:
    if not (found := result.acceleration):
        return ""
    taken = (
        ""
        if found.taken is None or found.operators is None
        else f"{found.taken} of {count(found.operators, 'operator')}"
    )
    left = ", ".join(dict.fromkeys(found.fallen_back))
    return printable("; ".join(filter(None, (taken, left and f"on the CPU: {left}"))))


def fp16_remark(result: Result) -> str:
    if not (found := result.fp16_range):
        return ""
    tensor = f"{found.name} ({found.op})" if found.op else f"The input {found.name}"
    largest = f"{found.largest:,.0f}" if found.largest < 1e9 else f"{found.largest:.3g}"
    place = "goes past" if found.overflows else "comes near"
    more = f", like {count(found.others, 'more tensor')}" * bool(found.others)
    mend = "scale it down" + " or keep that operator in float32" * bool(found.op)
    return printable(
        f"{tensor} reaches {largest} on {result.sample_name(found.sample)}, so it {place} float16's 65,504{more}. "
        f"GPUs usually compute in fp16: {mend} before it runs on one"
    )
