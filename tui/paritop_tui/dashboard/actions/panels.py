"""Keys that lead from one panel or screen to another."""

from dataclasses import replace

from paritop import UsageError
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.actions import history, layers, models
from paritop_tui.dashboard.panels.layout import PanelId


def open_panel(context: ActionContext, place: PanelId) -> None:
    context.panels.activate(place)


def cycle(context: ActionContext, step: int) -> None:
    panels = context.panels
    panels.activate(PanelId((panels.active - 1 + step) % len(PanelId) + 1), zoom=panels.zoomed)


def zoom(context: ActionContext) -> None:
    context.panels.activate(context.panels.active, zoom=not context.panels.zoomed)


def open_fully(context: ActionContext) -> None:
    panels = context.panels
    if panels.zoomed and panels.active is not PanelId.MODELS:
        panels.activate(PanelId.MODELS if panels.active is PanelId.DETAIL else panels.active)
    elif panels.active is not PanelId.MODELS:
        panels.activate(panels.active, zoom=True)
    elif panels.selection is None:
        raise UsageError("Nothing to open: no model is selected.")
    else:
        panels.activate(PanelId.DETAIL, zoom=True)


def back(context: ActionContext) -> None:
    """Go back one step: clear the search, or else return to the models, or else clear the filter."""
    panels, listing = context.panels, context.panels.matrix.listing
    if panels.active is PanelId.LAYERS and panels.layer_list.search:
        panels.layer_list.find("")
    elif panels.active is not PanelId.MODELS or panels.zoomed:
        panels.activate(PanelId.MODELS)
    else:
        panels.matrix.relist(replace(listing, text="", failures_only=False))


async def search(context: ActionContext) -> None:
    await (layers.search if context.panels.active is PanelId.LAYERS else models.filter_models)(context)


def sort(context: ActionContext) -> None:
    (layers.toggle_order if context.panels.active is PanelId.LAYERS else models.next_order)(context)


def pin(context: ActionContext) -> None:
    if context.panels.active is PanelId.LAYERS:
        layers.toggle_pin(context)
    elif context.panels.active is PanelId.HISTORY:
        history.toggle_baseline(context)
    else:
        raise UsageError("Space pins a layer in the layers (3), or a baseline in the history (4).")


async def show_help(context: ActionContext) -> None:
    await context.open_help()


async def show_palette(context: ActionContext) -> None:
    await context.open_palette()


def leave(context: ActionContext) -> None:
    context.exit()
