"""Which conversions are marked as unbeaten, and how they are laid out."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from paritop.results import Divergence, OutputResult, Reason, Result, Score, TaskKind, TaskResult, Verdict
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.state.variants import Variants
from paritop_tui.dashboard.text.variants import VariantsTable

OUTPUT = OutputResult(source="y", converted="y", shape=(), match="", verdict=Verdict.PASS, message="", headline="")
WRONG = Divergence(source="y", converted="y", op="Conv", node="conv", confirmed=True)
COSTLY = {"verdict": Verdict.FAIL, "reason": Reason.COSTLY}


def file(name, score, megabytes, ms, pose=0.9, **more):
    scores = Score(name="mAP50-95", source=0.94, converted=score), Score(name="pose mAP50", source=0.9, converted=pose)
    task = TaskResult(
        kind=TaskKind.DETECTION, samples=80, agreement=1.0, source_score=0.94, converted_score=score, scores=scores
    )
    result = Result(source="best.onnx", converted=name, verdict=Verdict.PASS, message="", outputs=(OUTPUT,), task=task)
    return replace(result, converted_bytes=int(megabytes * 1e6), latency_ms=ms, **more)


def variants(*results, **state):
    """`state` is that of the last."""
    cells = {each.cell: CellState(each, **(state if each is results[-1] else {})) for each in results}
    return Variants(*(list(dict.fromkeys(column)) for column in zip(*cells, strict=True)), cells)


def marked(*results, **state):
    return {cell.pair.converted for cell in variants(*results, **state).unbeaten}


FP32 = file("fp32", 0.94, 12, 5.0)


@pytest.mark.parametrize("ms", [2.6, 4.9, 5.1, 9.9])
def test_noise_in_latency_decides_nothing(ms):
    assert marked(FP32, file("fp16", 0.94, 6, ms)) == {"fp16"}
    assert marked(FP32, file("copy", 0.94, 12.01, ms)) == {"fp32", "copy"}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (file("slow", 0.94, 6, 20), {"fp32", "slow"}),
        (file("fast", 0.94, 12, 1), {"fast"}),
        (file("untimed", 0.94, 6, None), {"fp32", "untimed"}),
        (file("int8", 0.82, 3, 1, **COSTLY), {"fp32", "int8"}),
        (file("lucky", 0.95, 24, 5), {"fp32"}),
        (file("keypoints", 0.94, 6, 5, pose=0.8), {"fp32", "keypoints"}),
        (file("class", 0.94, 3, 1, **COSTLY), {"fp32", "class"}),
        (file("wrong", 0.94, 3, 1, verdict=Verdict.FAIL, first_divergence=WRONG), {"fp32"}),
        (file("unknown", 0.94, 3, 1, verdict=Verdict.INCONCLUSIVE, reason=Reason.UNTESTED), {"fp32"}),
        (file("few", 0.94, 3, 1, samples=8), {"fp32", "few"}),
    ],
    ids=lambda each: getattr(each, "converted", ""),
)
def test_a_file_is_beaten_only_by_one_that_is_behind_in_nothing(other, expected):
    assert marked(FP32, other) == marked(other, FP32) == expected


def test_a_cancelled_result_beats_nothing():
    assert marked(FP32, file("fp16", 0.94, 6, 5), cancelled=True) == {"fp32"}


def test_each_target_has_its_own_marks_and_a_fault_on_the_host_counts_on_all():
    on_host = FP32, file("fp16", 0.94, 6, 5), file("wrong", 0.94, 3, 1, verdict=Verdict.FAIL, first_divergence=WRONG)
    times = ("fp32", 12, 5), ("fp16", 6, 50), ("wrong", 3, 1)
    found = variants(*on_host, *(file(name, 0.94, size, ms, target="phone") for name, size, ms in times))
    assert {(cell.pair.converted, cell.target) for cell in found.unbeaten} == {
        ("fp16", "host"),
        ("fp32", "phone"),
        ("fp16", "phone"),
    }
    assert found.standing(FP32.cell) == "fp16 is smaller, and otherwise no worse"


@given(st.lists(st.tuples(st.floats(0.93, 0.94), st.floats(3, 3.2), st.floats(1, 9)), min_size=2, max_size=6))
def test_some_file_always_has_the_mark(figures):
    assert marked(*(file(str(number), *each) for number, each in enumerate(figures)))


def test_three_targets_fit_80_columns_with_the_score_that_suffers():
    targets = "host", "emulator-5554", "emulator-5554/gpu"
    files = ("best.tflite", 12, 0.9), ("best_int8.tflite", 3, 0.6)
    results = [file(name, 0.94, size, 5, pose, target=target) for name, size, pose in files for target in targets]
    table = VariantsTable(variants(*results), "host", 77)
    assert [line.plain for line in (table.heading(), table.row(0), table.row(1))] == [
        " file             pose mAP50     size         host  emu…or-5554  emu…554/gpu",
        " best.tflite           90.0%  12.0 MB ★ ✓   5.0 ms ★ ✓   5.0 ms ★ ✓   5.0 ms",
        " best_int8.tflite      60.0%   3.0 MB ★ ✓   5.0 ms ★ ✓   5.0 ms ★ ✓   5.0 ms",
    ]


@given(st.integers(1, 250), st.integers(1, 6))
def test_a_longer_bar_is_better_at_any_width(width, targets):
    both = ("better", 0.94, 3, 1), ("worse", 0.5, 12, 9)
    results = [file(*each, target=f"t{number}") for each in both for number in range(targets)]
    table = VariantsTable(variants(*results), (last := results[-1]).target, width)
    better, worse = table.row(0).plain, table.row(1).plain
    assert last.target in table.heading().plain and len(better) == len(worse) == table.heading().cell_len
    assert len(better) <= width or width < 50
    assert all(mine == "━" for mine, other in zip(better, worse, strict=True) if other == "━")
    assert ("━" in better) == ("better→" in table.heading().plain)
