"""The state behind the dashboard, and the pure functions that lay it out."""

import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from paritop.events import ConverterOutput, DevicesChanged, Event, Finished, Inspected, Pending, Planned
from paritop.results import Cell, Divergence, Pair, Reason, Report, Result, Run, Unpaired, Verdict
from paritop_tui.dashboard.panels.matrix.lines import MatrixColumns
from paritop_tui.dashboard.panels.matrix.rows import arrange
from paritop_tui.dashboard.state.board import LOG_LIMIT, Board, CellState
from paritop_tui.dashboard.text.cell import cell_text
from paritop_tui.dashboard.text.drift import drift_line
from paritop_tui.formatting.approval import revealed
from paritop_tui.formatting.fit import elide
from paritop_tui.formatting.text import printable
from paritop_tui.reports.terminal import report_lines

A, B = Pair("net.onnx", "a.tflite"), Pair("net.onnx", "b.tflite")


def result(pair, verdict):
    return Result(source=pair.source, converted=pair.converted, verdict=verdict, message="", headline="121 dB")


def board_after(*events, unpaired=()):
    board = Board()
    for event in DevicesChanged(()), Planned((A, B), ("host",), unpaired), Finished(result(A, Verdict.PASS)), *events:
        board.apply(event)
    return board


@pytest.mark.parametrize("verdict", Verdict)
def test_the_header_is_green_only_when_every_cell_passes(verdict):
    overall = board_after(Finished(result(B, verdict))).tally().overall()
    assert (overall.style == "pass") == (verdict is Verdict.PASS)


def test_pending_stale_and_unpaired_keep_the_header_from_green():
    passed = Finished(result(B, Verdict.PASS))
    assert board_after().tally().overall().words == "PENDING"
    assert board_after(passed, Pending(Cell(A, "host"), "writing")).tally().overall().words == "PENDING"
    assert board_after(passed, Planned((A, B), ("host", "phone"), ())).tally().overall().words == "PENDING"
    assert board_after(passed, unpaired=(Unpaired(path="c.onnx", reason=""),)).tally().overall().style != "pass"


def test_the_header_is_not_green_until_adb_has_answered():
    board = Board()
    board.apply(Planned((A,), ("host",), ()))
    board.apply(Finished(result(A, Verdict.PASS)))
    assert board.tally().overall().words == "PENDING"
    board.apply(DevicesChanged(()))
    assert board.tally().overall().words == "ALL PASS"


def test_a_fault_in_the_layers_turns_a_pass():
    board = board_after(Inspected(result(A, Verdict.PASS)), Inspected(result(A, Verdict.FAIL)))
    assert board.tally().overall().words == "FAILING"
    assert [line.verdict for line in board.log] == ["pass", "pass → fail"]


def test_a_quantized_pass_is_not_green_until_its_layers_are_done():
    partly = replace(result(B, Verdict.PASS), outputs_only=True)
    board = board_after(
        Pending(partly.cell, "testing operators", partial=replace(partly, verdict=Verdict.INCONCLUSIVE))
    )
    assert board.tally().overall().words == "PENDING"
    for width in range(10, 50):
        text = cell_text(board.cells[partly.cell], width)
        assert "pass" not in text.plain + str(text.spans)
    assert len(board.log) == 1
    board.apply(Finished(result(B, Verdict.PASS), inspecting=True))
    board.apply(Inspected(result(B, Verdict.PASS)))
    assert board.tally().overall().words == "ALL PASS"
    assert [line.verdict for line in board.log] == ["pass", "pass"]


def test_a_fault_found_during_a_save_of_the_same_bytes_is_logged():
    partly = replace(result(A, Verdict.PASS), outputs_only=True)
    where = Divergence(source="y", converted="y", op="Conv", node="stem", confirmed=True)
    faulty = replace(result(A, Verdict.FAIL), first_divergence=where)
    saved = Pending(partly.cell, "writing"), Finished(faulty, unchanged=True)
    board = board_after(Pending(partly.cell, "testing operators"), *saved, *saved)
    assert [line.verdict or line.text for line in board.log] == ["pass", "pass → fail", "a.tflite · stem (Conv)"]


def test_a_pass_of_the_outputs_only_has_a_star():
    partly = replace(result(B, Verdict.PASS), outputs_only=True)
    assert board_after(Finished(partly)).tally().overall().words == "ALL PASS*"
    assert "✓ pass*" in cell_text(CellState(partly), 20).plain
    table = "\n".join(line.plain for line in report_lines(Report(results=(partly,))))
    assert "  pass*" in table
    assert "untested  its operators on this target" in table


def test_a_skip_that_only_quotes_an_intended_one_is_a_gap():
    skipped = replace(result(B, Verdict.SKIPPED), message="no runtime for excluded by paritop.toml is the reference")
    assert board_after(Finished(skipped)).tally().overall().words == "PASS, WITH GAPS"


def test_each_conversion_takes_one_line_of_the_log():
    converting = Pending(Cell(A, "host"), "converting")
    flood = [ConverterOutput("net.onnx", str(number)) for number in range(2 * LOG_LIMIT)]
    board = board_after(converting, *flood, Pending(Cell(B, "host"), "converting"))
    assert board.converter_output["net.onnx"][-1] == "999"
    for event in *(Finished(result(pair, Verdict.PASS)) for pair in (A, B)), converting, flood[0]:
        board.apply(event)
    assert [line.verdict or line.text for line in board.log] == [
        "pass",
        "net.onnx │ 999",
        "pass",
        "pass",
        "net.onnx │ 0",
    ]
    assert list(board.converter_output["net.onnx"]) == ["0"]


@pytest.mark.parametrize(
    ("snrs", "line"),
    [
        ([120, 100, 80, 50], "█▆▄▁ 120 → 50 dB"),
        ([120, 119, 120], "███ 120 → 120 dB, low 119"),
        ([math.inf, 90, -math.inf], "█▁▁ ∞ → -∞ dB"),
        ([100] * 500 + [3] + [100] * 499, "████▁████ 100 → 100 dB, low 3"),
        ([math.inf] * 8, ""),
        ([90], ""),
    ],
)
def test_drift_shows_and_scatter_does_not(snrs, line):
    assert drift_line(snrs, 29) == line


def test_nothing_hides_in_a_text_to_approve():
    hidden = "a\n\x1b[2K\u202e\u200b\u00a0\ufe0f\U000e0041模"
    assert revealed(hidden).plain == r"a\n\x1b[2K\u202e\u200b\xa0\ufe0f\U000e0041模"
    assert revealed("\n").spans != revealed(r"\n").spans


def test_results_outside_the_plan_and_unknown_events_are_ignored():
    board = board_after(Planned((B,), ("host",), ()), Finished(result(A, Verdict.PASS)), Event())
    assert list(board.cells) == [Cell(B, "host")]


@pytest.mark.parametrize("width", [18, 20, 31])
@pytest.mark.parametrize("stage", ["queued", "downloading", "running"])
def test_a_stale_pass_says_so_at_every_width(width, stage):
    pending = Pending(Cell(A, "host"), stage, *((300, 10_000) if stage == "running" else ()))
    text = cell_text(CellState(result(A, Verdict.PASS), pending), width)
    assert "stale pass" in text.plain
    assert text.cell_len <= width
    assert not any("pass" in str(span.style) for span in text.spans)


def test_an_unreadable_file_with_no_partner_is_one_row():
    rows = arrange(Planned((Pair("x.onnx", "x.onnx"),), ("host",), ()), gaps=True)
    assert [(row.label, row.path) for row in rows] == [("x.onnx", "x.onnx")]


def test_any_of_many_targets_can_be_brought_on_screen():
    columns = MatrixColumns.fitting(arrange(Planned((A,), (), ()), gaps=False), 9, 78)
    for target in (*range(9), *reversed(range(9))):
        columns = columns.showing(target)
        assert target in columns.shown
        assert columns.name + columns.precision + columns.cell * len(columns.shown) <= 78


def test_long_paths_lose_folders_before_the_name():
    assert elide("exports/monday/saved_model/net_int8.tflite", 25) == "expo…odel/net_int8.tflite"
    assert elide("a/a_network_with_a_long_name_int8.tflite", 20).endswith("_int8.tflite")


@given(st.text(st.characters(codec=None)) | st.text("ab/ 模\x1b\udcff"), st.integers(0, 40))
def test_any_name_fits_and_is_safe(name, width):
    shown = elide(name, width)
    assert cell_len(shown) <= width
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in shown)
    shown.encode()


def test_error_text_keeps_its_lines_and_loses_its_colours():
    assert printable("\x1b[31mbad\x1b[0m\r\n\top\x07", lines=True) == "bad\n    op\\x07"


@pytest.mark.parametrize(("reason", "trend"), [(None, "worse"), (Reason.CANCELLED, None), (Reason.UNAPPROVED, None)])
def test_a_check_that_did_not_run_is_no_worse_than_the_save_before(reason, trend):
    before = Run(id=1, time=0, result=result(A, Verdict.PASS))
    now = replace(result(A, Verdict.ERROR), reason=reason, converted_hash="other")
    state = CellState(now, saves=(before,), baseline=before)
    assert (state.trend and state.trend.direction, state.reference) == (trend, trend and before)
