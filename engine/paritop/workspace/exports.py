"""Which files of an export's folder are one model, as an encoder and its decoder are."""

from collections.abc import Sequence

from paritop.decoders.layout_reader import Callee, HeadShape, read_layout
from paritop.workspace.kinship import PairingCandidate


def find_exports(models: Sequence[PairingCandidate]) -> dict[str, tuple[str, ...]]:
    """By the file that takes the prompt: the others that it works with."""
    groups: dict[object, list[PairingCandidate]] = {}
    for model in models:
        groups.setdefault((model.folder, model.format), []).append(model)
    found = {}
    for group in groups.values():
        callees = [
            Callee(at, each.info.signatures[0], each.info.stateful) for at, each in enumerate(group) if each.info
        ]
        if layout := read_layout(callees, HeadShape()):
            used = dict.fromkeys(group[each.file].name for each in (layout.first, layout.later, layout.encoder) if each)
            main, *others = used
            found[main] = tuple(others)
    return found
