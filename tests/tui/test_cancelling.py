"""A cancelled check keeps its cell's last verdict in grey, and leaves the cell unproven."""

import pytest

from paritop.events import Stage
from paritop.results import Reason
from paritop_tui.dashboard.theme import COLOURS
from tiny import ENDLESS, unary, write


@pytest.mark.parametrize(("has_passed", "cell"), [(True, "■ cancelled, was pass exact"), (False, "■ cancelled  ")])
async def test_a_cancelled_cell_is_grey_and_unproven_until_it_is_saved(dashboard, models, has_passed, cell):
    def save_endless():
        write(models.folder / "next.tmp", ENDLESS).replace(models.folder / "net_opt.onnx")

    def is_running():
        pending = viewer.board.state(viewer.selection).pending
        return pending and pending.stage is Stage.LOADING

    unary(models.folder / "net.onnx")
    unary(models.folder / "net_opt.onnx") if has_passed else save_endless()
    async with dashboard(models.folder, (80, 24), timeout=1000) as viewer:
        if has_passed:
            await viewer.sees("ALL PASS")
            save_endless()
        await viewer.until(is_running)
        await viewer.press("X")
        await viewer.sees("UNPROVEN", "1 cancelled", cell, "r runs it")
        assert not viewer.colours() & {COLOURS[name] for name in ("pass", "fail", "error")}
        report = viewer.app.engine.report()
        assert (report.exit_status, report.results[0].reason, viewer.board.turns) == (3, Reason.CANCELLED, 0)
        assert viewer.board.log[-1].verdict == "cancelled"

        save_endless()  # The same bytes.
        await viewer.until(is_running)
        await viewer.press("5")
        await viewer.sees("file  ")
        await viewer.press("X")
        await viewer.sees("1 cancelled")
        await viewer.until(lambda: viewer.text.count("■ cancelled") == 2)
        await viewer.press("f")
        await viewer.until(is_running)
        unary(models.folder / "next.tmp").replace(models.folder / "net_opt.onnx")
        await viewer.sees("ALL PASS")
