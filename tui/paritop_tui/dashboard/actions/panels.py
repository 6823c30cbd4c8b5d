"""Keys that lead from one panel or screen to another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from textual.binding import Binding, BindingType

from paritop import UsageError
from paritop_tui.dashboard.actions import history, layers, models
from paritop_tui.dashboard.dialogs.help import HelpDialog
from paritop_tui.dashboard.panels.layout import PanelId
from paritop_tui.dashboard.widgets.scroll_panel import MOVE_KEYS

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard


def open_panel(app: Dashboard, place: PanelId) -> None:
    app.workspace.activate(place)


def cycle(app: Dashboard, step: int) -> None:
    workspace = app.workspace
    workspace.activate(PanelId((workspace.active - 1 + step) % len(PanelId) + 1), zoom=workspace.zoomed)


def zoom(app: Dashboard) -> None:
    app.workspace.activate(app.workspace.active, zoom=not app.workspace.zoomed)


def open_fully(app: Dashboard) -> None:
    workspace = app.workspace
    if workspace.zoomed and workspace.active is not PanelId.MODELS:
        workspace.activate(PanelId.MODELS if workspace.active is PanelId.DETAIL else workspace.active)
    elif workspace.active is not PanelId.MODELS:
        workspace.activate(workspace.active, zoom=True)
    elif workspace.selection is None:
        raise UsageError("Nothing to open: no model is selected.")
    else:
        workspace.activate(PanelId.DETAIL, zoom=True)


def back(app: Dashboard) -> None:
    """One step at a time."""
    workspace, listing = app.workspace, app.workspace.matrix.listing
    if workspace.active is PanelId.LAYERS and workspace.layer_list.search:
        workspace.layer_list.find("")
    elif workspace.active is not PanelId.MODELS or workspace.zoomed:
        workspace.activate(PanelId.MODELS)
    else:
        workspace.matrix.relist(replace(listing, text="", failures_only=False))


async def search(app: Dashboard) -> None:
    await (layers.search if app.workspace.active is PanelId.LAYERS else models.filter_models)(app)


def sort(app: Dashboard) -> None:
    (layers.toggle_order if app.workspace.active is PanelId.LAYERS else models.next_order)(app)


def pin(app: Dashboard) -> None:
    if app.workspace.active is PanelId.LAYERS:
        layers.toggle_pin(app)
    elif app.workspace.active is PanelId.HISTORY:
        history.toggle_baseline(app)
    else:
        raise UsageError("Space pins a layer in the layers (3), or a baseline in the history (4).")


async def show_help(app: Dashboard) -> None:
    from paritop_tui.dashboard.pictures import PicturesScreen

    groups = {title: [key.binding() for key in keys] for title, keys in app.key_groups().items()}
    groups["Move"], drawing = _described(MOVE_KEYS), {"In the pictures": _described(PicturesScreen.BINDINGS)}
    await app.push_screen(HelpDialog(drawing | groups if isinstance(app.screen, PicturesScreen) else groups | drawing))


async def show_palette(app: Dashboard) -> None:
    from paritop_tui.dashboard.dialogs.command_palette import command_palette

    keys = (key for group in app.key_groups().values() for key in group if app.applies(key))
    own = _described(app.screen.BINDINGS)
    await app.push_screen(
        command_palette(app.screen, [*own, *(key.binding() for key in keys if key.run is not show_palette)])
    )


def _described(bindings: Iterable[BindingType]) -> list[Binding]:
    return [binding for binding in bindings if isinstance(binding, Binding) and binding.tooltip]


def leave(app: Dashboard) -> None:
    app.exit()
