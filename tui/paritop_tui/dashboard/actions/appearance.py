"""Keys for how the dashboard looks and sounds. They are remembered."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paritop_tui.dashboard.app import Dashboard


def toggle_theme(app: Dashboard) -> None:
    app.preferences.light = not app.preferences.light
    app.apply_theme()
    app.preferences.save()


def toggle_bell(app: Dashboard) -> None:
    app.preferences.bell = not app.preferences.bell
    app.say("The bell rings when a verdict turns." if app.preferences.bell else "The bell is off.")
    app.preferences.save()
