"""Keys for the layers."""

from paritop import UsageError
from paritop.results import Cell, Pair
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions.selection import selected_cell
from paritop_tui.dashboard.dialogs.prompt import PromptDialog
from paritop_tui.dashboard.panels.layers import LayersPanel
from paritop_tui.dashboard.panels.layout import PanelId


def ask_for_layers(context: ActionContext) -> None:
    """Have the selected pair's layers inspected if it has none, as a pair that passes does."""
    if isinstance(cell := context.panels.selection, Cell) and cell.pair not in context.board.pins:
        state = context.board.state(cell)
        if not state.awaits_layers and (state.result is None or not state.result.layers):
            _pin(context, cell.pair, {})


def go_to_divergence(context: ActionContext) -> None:
    state = context.board.state(selected_cell(context, "go to"))
    found = state.result.first_divergence if state.result is not None else None
    culprit = next((layer.source for layer in state.layers if layer.at_fault), None)
    if culprit is None and state.awaits_layers:
        raise UsageError("Its layers are still being inspected.")
    if culprit is None and found:
        raise UsageError(
            f"The two sides stop aligning at {found.node} ({found.op}), so it has no row among the layers."
        )
    if culprit is None:
        raise UsageError("No layer of the selected cell is at fault.")
    context.panels.activate(PanelId.LAYERS, zoom=context.panels.zoomed)
    context.panels.layer_list.go_to(culprit)


async def search(context: ActionContext) -> None:
    panel = _filled_panel(context, "search")

    def find(text: str) -> None:
        panel.find(text.strip())
        context.panels.sync()

    find(await context.ask(PromptDialog("Search layers", panel.search, changed=find)) or "")


def toggle_order(context: ActionContext) -> None:
    _filled_panel(context, "sort").toggle_order()


def fold(context: ActionContext) -> None:
    panel = _filled_panel(context, "fold")
    if not any(panel.view.inspection.modules):
        raise UsageError("Nothing to fold: this source does not say which modules its layers belong to.")
    panel.fold_further()
    context.panels.activate(PanelId.LAYERS, zoom=context.panels.zoomed)


def toggle_pin(context: ActionContext) -> None:
    panel, pair = context.panels.layer_list, selected_cell(context, "pin").pair
    if (layer := panel.selection) is None:
        raise UsageError("Nothing to pin: no layer is selected.")
    pins = context.board.pins.get(pair, {})
    if layer.pinned and not pins.get(layer.source) and not panel.view.stale:
        raise UsageError(f"{layer.source} is pinned by paritop.toml or by --layer. Unpin it there.")
    panel.chosen()
    _pin(context, pair, {**pins, layer.source: not panel.is_pinned(layer)})


def _filled_panel(context: ActionContext, verb: str) -> LayersPanel:
    if not context.panels.layer_list.view.layers:
        raise UsageError(f"Nothing to {verb}: the selected cell has no layers.")
    return context.panels.layer_list


def _pin(context: ActionContext, pair: Pair, pins: dict[str, bool]) -> None:
    context.board.pins[pair] = pins
    context.engine.pin(pair, [name for name, pinned in pins.items() if pinned])
