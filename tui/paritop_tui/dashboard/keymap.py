"""Every key of the dashboard, apart from those that move within a panel."""

from functools import partial

from paritop_tui.dashboard.actions import appearance, checks, data, exports, history, layers, models, panels, targets
from paritop_tui.dashboard.key import KeyAction
from paritop_tui.dashboard.panels.layout import PanelId

GROUPS = {
    "Check": (
        KeyAction("b", "Break", "Break or repair a sample model on disk", checks.toggle_fault, "demo"),
        KeyAction("r", "Rerun", "Rerun the selected cell", checks.rerun),
        KeyAction("R", "Rerun all", "Rerun every cell", checks.rerun_all),
        KeyAction("f", "Rerun failed", "Rerun every fail, error and inconclusive", checks.rerun_failed),
        KeyAction("n", "New inputs", "Take the next seed, and rerun every cell", checks.new_inputs),
        KeyAction(
            "plus,equals_sign", "More samples", "Double the number of samples", partial(checks.scale_samples, factor=2)
        ),
        KeyAction("minus", "Fewer samples", "Halve the number of samples", partial(checks.scale_samples, factor=0.5)),
        KeyAction("D", "Data", "Choose real data, and judge by the task", data.choose_data),
        KeyAction("t", "Targets", "Switch targets and devices on or off, and add accelerators", targets.choose),
        KeyAction("c", "Convert", "Run the selected model's converter", checks.convert, "folder"),
        KeyAction("a", "Approve", "Review and approve .pt2 files and commands", checks.approve),
        KeyAction("X", "Cancel", "Stop every check that is under way", checks.cancel),
        KeyAction("p", "Pause", "Pause or resume checking on every save", checks.pause),
    ),
    "Find": (
        KeyAction(
            "right_square_bracket", "Next failure", "Select the next failure", partial(models.next_failure, step=1)
        ),
        KeyAction(
            "left_square_bracket", "Failure before", "Select the one before", partial(models.next_failure, step=-1)
        ),
        KeyAction("d", "Divergence", "Go to the first divergence among the layers", layers.go_to_divergence),
        KeyAction("slash", "Find", "Filter the models, or search the layers in their panel", panels.search),
        KeyAction("F", "Failures", "Show only the failures, or everything again", models.toggle_failures),
        KeyAction("s", "Sort", "Sort by name, error, size or latency, or layers by own error", panels.sort),
        KeyAction("o", "Fold", "Fold the layers by module, a level at a time (← → for one)", layers.fold),
        KeyAction("m", "Metric", "Show another metric in the cells", models.next_headline),
    ),
    "Compare": (
        KeyAction("v", "Pictures", "Plot the errors of the selected cell or layer", exports.pictures),
        KeyAction("x", "Changed", "Browse the samples whose answers changed, worst first", data.browse_changes),
        KeyAction("A", "Advise", "Find what to keep in float, and write the mended file", data.advise),
        KeyAction("N", "Note", "Put a note on the latest save, or the selected one", history.annotate),
        KeyAction("B", "Baseline", "Make that save the baseline, or end that", history.toggle_baseline),
        KeyAction("space", "Pin", "Pin or unpin the selected layer, or the selected save", panels.pin),
    ),
    "Take away": (
        KeyAction("y", "Copy", "Copy the command that reproduces the selected cell", exports.copy_command),
        KeyAction("w", "Tensors", "Save the selected cell's or layer's tensors as .npz", exports.save_tensors),
        KeyAction("e", "Reports", "Write HTML, Markdown, JUnit and Model Explorer reports", exports.write_reports),
    ),
    "Screen": (
        *(
            KeyAction(
                str(place.value), name, f"Go to the {name.lower()} panel", partial(panels.open_panel, place=place)
            )
            for place in PanelId
            for name in [place.name.title()]
        ),
        KeyAction("tab", "Next panel", "Go to the next panel", partial(panels.cycle, step=1)),
        KeyAction("shift+tab", "Previous panel", "Go to the previous panel", partial(panels.cycle, step=-1)),
        KeyAction("z", "Zoom", "Give the active panel the whole screen, or take it back", panels.zoom),
        KeyAction("enter", "Open", "Zoom the selected cell's detail, or the active panel", panels.open_fully),
        KeyAction("escape", "Back", "Go back to the models, or end a search or a filter", panels.back),
        KeyAction("T", "Theme", "Switch between the dark and the light theme", appearance.toggle_theme, "anywhere"),
        KeyAction(
            "exclamation_mark", "Bell", "Ring the bell when a verdict turns, or stop that", appearance.toggle_bell
        ),
        KeyAction("colon,ctrl+p", "Commands", "Find any action by its name", panels.show_palette, "anywhere"),
        KeyAction("question_mark", "Help", "Show every key", panels.show_help, "anywhere"),
        KeyAction("q", "Quit", "Leave paritop", panels.leave, "anywhere"),
    ),
}
KEYS = {key.name: key for group in GROUPS.values() for key in group}
NAMES = {name for key in KEYS.values() for name in key.keys.split(",")}

_HINTS = {
    PanelId.MODELS: "b r c right_square_bracket d v slash D x A N B t p colon e s m z",
    PanelId.LAYERS: "d o slash space s v w z escape colon",
    PanelId.HISTORY: "N B z escape colon",
}


def hints(place: PanelId) -> list[KeyAction]:
    """The keys that matter most in a panel, first things first."""
    return [KEYS[name] for name in f"{_HINTS.get(place, 'z tab escape r v colon')} question_mark q".split()]
