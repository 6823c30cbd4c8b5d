"""How each class fares, as a small table."""

from rich.table import Table
from rich.text import Text

from paritop.results import ClassFigures, TaskResult
from paritop_tui.formatting.blocks import LABEL_WIDTH
from paritop_tui.formatting.task import classes_by_loss, points, scores_of
from paritop_tui.formatting.text import printable
from paritop_tui.formatting.units import share

_LISTED = 6


def class_table(task: TaskResult) -> Table:
    """A table of the classes, the worst first. Beside scores, the agreement has a column only if a class is harmed."""
    classes, harmed = classes_by_loss(task), {each.index: each for each in reversed(task.harmed_classes)}
    is_scored = bool(scores_of(task)) and any(each.source_score is not None for each in classes)
    has_agreement = bool(harmed) or not is_scored
    titles = [*(("source", "converted", "change") if is_scored else ("answers",)), *["same"] * has_agreement]
    table = Table.grid(padding=(0, 0, 0, 2))
    table.add_column(no_wrap=True, overflow="ellipsis", min_width=LABEL_WIDTH)
    for _ in titles:
        table.add_column(justify="right", no_wrap=True)
    table.add_row(Text(printable(scores_of(task)[0].name) if is_scored else ""), *titles, style="muted")
    for each in classes[:_LISTED]:
        style = harmed[each.index].verdict.value if each.index in harmed else ""
        figures = [*(_scores(each) if is_scored else [str(each.answers)]), *[share(each.agreement)] * has_agreement]
        table.add_row(Text(printable(each.name or f"class {each.index}")), *figures, style=style)
    if len(classes) > _LISTED:
        table.add_row(f"and {len(classes) - _LISTED} more", style="muted")
    return table


def _scores(figures: ClassFigures) -> list[str]:
    source, converted = figures.source_score, figures.converted_score
    change = "" if source is None or converted is None else points(source, converted)
    return [share(source), share(converted), change]
