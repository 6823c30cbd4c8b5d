"""Which panels show, and where. A small screen has room for the models and one other."""

from dataclasses import dataclass
from enum import IntEnum

from textual.geometry import Region

WIDE = 130
"""From this many columns the panels stand in two stacks."""
TALL = 30
"""From this many lines the devices and the log are always on screen."""
_FAULT_LINES = 12
"""A verdict, the operator at fault and a finding, with the border."""
_FEW_MODELS = 6
_MIN_DETAIL = 56


class PanelId(IntEnum):
    """The panels. Each one's number is its key."""

    MODELS = 1
    DETAIL = 2
    LAYERS = 3
    HISTORY = 4
    VARIANTS = 5
    DEVICES = 6
    ACTIVITY = 7


@dataclass(frozen=True, kw_only=True)
class LayoutRequest:
    active: PanelId
    zoomed: bool
    companions: tuple[PanelId, ...]
    """On a wide screen the first that has no place of its own stands under the models, unless another is opened."""
    models_height: int
    """0 while there are no models."""
    models_width: int
    fault: bool
    """Some cell has a fault to explain."""


@dataclass(frozen=True)
class PanelLayout:
    regions: dict[PanelId, Region]
    shared: PanelId | None = None
    """The panel whose place the hidden ones take when they are opened."""


def lay_out(area: Region, needs: LayoutRequest) -> PanelLayout:
    if needs.zoomed:
        return PanelLayout({needs.active: area}, needs.active)
    regions: dict[PanelId, Region] = {}
    if tall := area.height >= TALL:
        area, lower = area.split_horizontal(-max(area.height // 6, 7))
        regions[PanelId.DEVICES], regions[PanelId.ACTIVITY] = lower.split_vertical(max(area.width * 3 // 10, 32))
    opened = None if needs.active in (PanelId.MODELS, *regions) else needs.active

    if not needs.models_height and not opened:
        return PanelLayout({**regions, PanelId.MODELS: area}, PanelId.MODELS)
    if area.width < WIDE:
        shared = opened or PanelId.DETAIL
        share = (
            area.height * 3 // 5 if shared in (PanelId.DETAIL, PanelId.DEVICES, PanelId.ACTIVITY) else area.height // 4
        )
        regions[PanelId.MODELS], regions[shared] = _under_models(area, needs, share)
        return PanelLayout(regions, shared)

    left = area.width * 3 // 5
    if needs.models_width > area.width - _MIN_DETAIL and tall:
        regions[PanelId.MODELS], rest = _under_models(area, needs, area.height // 2)
        under, regions[PanelId.DETAIL] = rest.split_vertical(left)
    else:
        left = max(left, min(needs.models_width, area.width - _MIN_DETAIL))
        stack, regions[PanelId.DETAIL] = area.split_vertical(left)
        regions[PanelId.MODELS], under = _under_models(stack, needs, area.height // 2)
        if tall:
            history = min(area.height * 3 // 8, area.height - _FAULT_LINES - 4)
            regions[PanelId.DETAIL], regions[PanelId.HISTORY] = regions[PanelId.DETAIL].split_horizontal(-history)
    shared = next(place for place in (opened, *needs.companions) if place and place not in regions)
    return PanelLayout({**regions, shared: under}, shared)


def _under_models(area: Region, needs: LayoutRequest, share: int) -> tuple[Region, Region]:
    """Split an area between the models and the panel under them. The models take only the lines that they need."""
    if needs.fault:
        share = min(share, area.height - _FAULT_LINES)
    return area.split_horizontal(min(needs.models_height or share, max(share, _FEW_MODELS), area.height))
