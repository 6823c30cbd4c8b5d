"""Which provider runs each node. ONNX Runtime gives the CPU whatever the others leave, and says nothing."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from paritop.backends.shared.native_log import capturing_stderr

_SHARE = re.compile(r"placed on \[(\w+)\]\. Number of nodes: (\d+)")
_NODE = re.compile(r"VerifyEachNodeIsAssignedToAnEp\]   (\w+) \(")
_COPIES = ("MemcpyFromHost", "MemcpyToHost")


class Share(NamedTuple):
    nodes: int
    types: tuple[str, ...]
    """The types of its nodes. They may be missing if one provider has all the nodes."""


def recorded_shares(session: Any) -> dict[str, Share]:
    """The nodes that each provider runs, as the session recorded them. Empty for an .ort file."""
    types: dict[str, list[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        types.setdefault(part.ep_name, []).extend(node.op_type for node in part.get_nodes())
    return {name: Share(len(own), tuple(own)) for name, own in types.items()}


def logged_shares(open_verbosely: Callable[[], object]) -> dict[str, Share]:
    """The nodes that each provider runs, read from the log of a session that is opened only for this."""
    log = bytearray()
    with capturing_stderr(log.extend):
        open_verbosely()
    parts, shares = _SHARE.split(log.replace(b"\0", b"").decode(errors="replace")), {}  # Windows logs in UTF-16.
    for name, count, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        types = _NODE.findall(text)
        shares[name] = Share(int(count) - sum(map(types.count, _COPIES)), tuple(types))
    return shares
