"""Keys for the layers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from paritop import UsageError
from paritop.results import Cell, Pair
from paritop_tui.dashboard.actions import selected_cell
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layers import LayersPanel
from paritop_tui.dashboard.panels.layout import PanelId

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard


def ask_for_layers(app: Dashboard) -> None:
    """A pair that passes has none, until they are asked for."""
    if isinstance(cell := app.workspace.selection, Cell) and cell.pair not in app.board.pins:
        state = app.board.state(cell)
        if not state.inspecting and (state.result is None or not state.result.layers):
            _pin(app, cell.pair, {})


def go_to_divergence(app: Dashboard) -> None:
    state = app.board.state(selected_cell(app, "go to"))
    found = state.result.first_divergence if state.result is not None else None
    culprit = next((layer.source for layer in state.layers if layer.at_fault), None)
    if culprit is None and state.inspecting:
        raise UsageError("Its layers are still being inspected.")
    if culprit is None and found:
        raise UsageError(
            f"The two sides stop aligning at {found.node} ({found.op}), so it has no row among the layers."
        )
    if culprit is None:
        raise UsageError("No layer of the selected cell is at fault.")
    app.workspace.activate(PanelId.LAYERS, zoom=app.workspace.zoomed)
    app.workspace.layer_list.go_to(culprit)


async def search(app: Dashboard) -> None:
    panel = _filled_panel(app, "search")

    def find(text: str) -> None:
        panel.find(text.strip())
        app.workspace.sync()

    find(await app.ask(PromptDialog("Search layers", panel.search, changed=find)) or "")


def toggle_order(app: Dashboard) -> None:
    _filled_panel(app, "sort").toggle_order()


def toggle_pin(app: Dashboard) -> None:
    panel, pair = app.workspace.layer_list, selected_cell(app, "pin").pair
    if (layer := panel.selection) is None:
        raise UsageError("Nothing to pin: no layer is selected.")
    pins = app.board.pins.get(pair, {})
    if layer.pinned and not pins.get(layer.source) and not panel.view.stale:
        raise UsageError(f"{layer.source} is pinned by paritop.toml or by --layer. Unpin it there.")
    panel.chosen()
    _pin(app, pair, {**pins, layer.source: not panel.is_pinned(layer)})


def _filled_panel(app: Dashboard, verb: str) -> LayersPanel:
    if not app.workspace.layer_list.view.layers:
        raise UsageError(f"Nothing to {verb}: the selected cell has no layers.")
    return app.workspace.layer_list


def _pin(app: Dashboard, pair: Pair, pins: dict[str, bool]) -> None:
    app.board.pins[pair] = pins
    app.engine.pin(pair, [name for name, pinned in pins.items() if pinned])
