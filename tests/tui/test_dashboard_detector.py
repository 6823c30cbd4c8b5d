"""A detector that loses mAP to its rounding, on a small screen."""

import re
from collections import Counter

from history.detector import coarse_detector, round_boxes
from paritop_tui.dashboard.text.cell_metrics import DEFAULT_METRIC, metrics_of
from paritop_tui.formatting.fit import as_lines
from paritop_tui.formatting.units import share


async def test_the_detail_has_the_changed_samples_on_screen_and_each_figure_once(dashboard, models):
    async with dashboard(coarse_detector(models.folder), (80, 24)) as viewer:
        await viewer.sees(
            "No operator is wrong", "A finds a mend", "mAP50-95 falls from 100.0%", "changed    ", ".png: "
        )
        result = viewer.board.state(viewer.selection).current
        detail = "\n".join(line.plain for line in as_lines(viewer.app.panels.detail.view, 200, viewer.app.console))
    shown = Counter(re.findall(r"[\d.]+%", detail))
    assert [shown[share(each.converted)] for each in result.task.scores] == [1, 1], detail
    assert detail.count("boxes are the same") == 1 and "top-" not in detail
    dog = result.task.classes[1]
    assert re.search(rf"classes +mAP50-95 +source +converted.*\n +dog +100.0% +{share(dog.converted_score)}", detail)
    assert {"task score", "top-1"} & {*metrics_of([result], DEFAULT_METRIC)} == {"task score"}


async def test_the_history_shows_the_score_that_fell_while_every_box_stayed(dashboard, models):
    async with dashboard(coarse_detector(models.folder, step=0.125), (80, 24)) as viewer:
        await viewer.until(lambda: viewer.board.state(viewer.selection).saves)
        round_boxes(models.folder / "next.tmp", 1.0).replace(models.folder / "best_int8.onnx")
        await viewer.until(lambda: len(viewer.board.state(viewer.selection).saves) == 2)
        await viewer.settled(1)
        before, after = (run.result.task for run in viewer.board.state(viewer.selection).saves)
        assert after.agreement == 1 and after.converted_score < before.converted_score - 0.05
        await viewer.press("4")
        await viewer.sees("mAP50-95", f"{share(after.converted_score)} ▼", "taller is better ▇▁")
        assert "same" not in viewer.text and "agreement" not in viewer.text
        assert re.search(r"mAP -\d.* worse than", viewer.board.log[-1].text)
