"""Keys for how the dashboard looks and sounds. They are remembered."""

from paritop_tui.dashboard.action_context import ActionContext


def toggle_theme(context: ActionContext) -> None:
    context.preferences.light = not context.preferences.light
    context.apply_theme()
    context.preferences.save()


def toggle_bell(context: ActionContext) -> None:
    context.preferences.bell = not context.preferences.bell
    context.show_message("The bell rings when a verdict turns." if context.preferences.bell else "The bell is off.")
    context.preferences.save()
