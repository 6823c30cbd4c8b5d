"""A task's figures in `check` and in every report: each once, after one sentence and the next step."""

from dataclasses import replace
from xml.etree import ElementTree

import pytest

from paritop import Engine, Report, Result, Settings, Verdict
from paritop.results import (
    GIVE_DATA,
    ONLY_ROUNDING,
    ClassChange,
    ClassFigures,
    DataUsed,
    Finding,
    FindingKind,
    HarmedClass,
    OutputResult,
    Reason,
    Score,
    TaskKind,
    TaskResult,
    Tolerance,
)
from paritop_tui.formatting.task import TaskRow, task_rows
from paritop_tui.reports.files import write_reports
from paritop_tui.reports.reproduce import mending_commands
from paritop_tui.reports.terminal import report_lines

MISS = "mAP50-95 falls from 94.0% to 82.3% (needs 93.0%)"
TASK = TaskResult(
    kind=TaskKind.DETECTION,
    samples=80,
    agreement=142 / 145,
    source_score=0.94,
    converted_score=0.823,
    summary="142 of 145 boxes are the same",
    outputs=("y",),
    figures={"box_drift": 0.96, "box_drift_p95": 1.5, "keypoint_drift": 1e-5, "mask_iou": 1.0},
    scores=(Score(name="mAP50-95", source=0.94, converted=0.823), Score(name="mAP50", source=1, converted=0.996)),
    classes=tuple(
        ClassFigures(index=at, name=f"kind{at}", answers=9, agreement=1, source_score=0.9, converted_score=score)
        for at, score in enumerate([0.9] * 996 + [0.8, 0.5, 0.7, 0.6])
    ),
)
OUTPUT = OutputResult(
    source="y",
    converted="y",
    shape=(1,),
    match="",
    verdict=Verdict.FAIL,
    message=f"{MISS}. No operator is wrong",
    headline="mAP -11.7",
    tolerance=Tolerance(rule="task", limit=0.95, tightest=0.97, description=MISS),
)
COSTLY = Result(
    source="a.onnx",
    converted="-a b.onnx",
    verdict=Verdict.FAIL,
    reason=Reason.COSTLY,
    message=OUTPUT.message,
    headline=OUTPUT.headline,
    samples=80,
    outputs=(OUTPUT,),
    task=TASK,
    data=DataUsed(name="data.yaml", kind="pictures", available=80, preprocessing="letterboxed to 96x96"),
)


def test_the_rows_have_what_was_not_said_and_the_worst_of_a_thousand_classes():
    assert list(task_rows(COSTLY, said=MISS)) == [
        ("score", "mAP50 100.0% → 99.6% (-0.4)"),
        ("answers", "142 of 145 boxes are the same"),
        ("drift", "boxes move by 1.0 px on average, the worst 5% over 1.5"),
        ("classes", "kind997: mAP50-95 90.0% → 50.0% (-40.0)"),
        ("", "kind999: mAP50-95 90.0% → 60.0% (-30.0)"),
        ("", "kind998: mAP50-95 90.0% → 70.0% (-20.0)"),
        ("", "and 1 more"),
    ]


def test_a_class_that_misses_its_limit_comes_first_and_once():
    lost = HarmedClass(index=3, name="kind3", change=ClassChange.LOST, samples=9, agreement=0, verdict=Verdict.FAIL)
    task = replace(TASK, harmed_classes=(lost, replace(lost, change=ClassChange.NEW)))
    first, second, *_ = (line for _, line in task_rows(replace(COSTLY, task=task), [TaskRow.CLASSES]))
    assert (first, second[:7]) == ("kind3: 100.0% lost, in the 9 samples where the source finds it", "kind997")


async def texts(folder, *results):
    (folder / "data.yaml").touch()
    report, paths = Report(results=results), {kind: folder / kind for kind in ("markdown", "junit", "html")}
    async with Engine(folder, Settings(devices=(), data=folder / "data.yaml"), watch=False) as engine:
        await write_reports(engine, report, paths)
        printed = "\n".join(line.plain for line in report_lines(report, mending_commands(engine, report)))
    junit = "".join(ElementTree.parse(paths["junit"]).getroot().itertext())
    return printed, paths["markdown"].read_text("utf-8"), junit, paths["html"].read_text("utf-8")


@pytest.mark.skipif("sys.platform == 'win32'", reason="its shells quote in another way")
async def test_every_report_leads_with_a_sentence_and_a_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in await texts(tmp_path, COSTLY):
        text = text.replace("&#39;", "'")
        order = ["rounding costs its task too much", "paritop advise a.onnx './-a b.onnx' --data data.yaml", MISS]
        assert [text.index(each) for each in order] == sorted(map(text.index, order))
        assert [text.count(each) for each in ("99.6%", "142 of 145", "letterboxed", "kind997")] == [1] * 4
        assert "kind500" not in text


async def test_a_cost_on_generated_inputs_is_said_once_and_then_the_next_step(tmp_path):
    output = replace(OUTPUT, message=f"y: 1.2 dB, needs 18. {ONLY_ROUNDING}. {GIVE_DATA}", tolerance=None)
    cost = Finding(kind=FindingKind.ACCUMULATES, message="No operator is wrong", evidence="These lose most", fix="Ask")
    result = replace(COSTLY, verdict=Verdict.INCONCLUSIVE, task=None, data=None, outputs=(output,), findings=(cost,))
    *reports, _ = await texts(tmp_path, replace(result, message=f"{output.message}. It ran in bf16"))
    for text in reports:
        order = ["No operator is wrong", GIVE_DATA, "y: 1.2 dB, needs 18. It ran in bf16", "These lose most"]
        assert [text.count(each) for each in order] == [1] * 4
        assert [text.index(each) for each in order] == sorted(map(text.index, order))


async def test_a_doubt_about_a_pass_is_in_every_report(tmp_path):
    doubted = replace(
        COSTLY, verdict=Verdict.PASS, reason=None, message=f"The data is odd. On these inputs: {OUTPUT.message}"
    )
    assert all("The data is odd" in text for text in await texts(tmp_path, doubted))


async def test_what_holds_for_all_of_a_sources_conversions_is_said_once(tmp_path):
    printed, _, _, page = await texts(tmp_path, COSTLY, replace(COSTLY, converted="c.onnx", notes=("only c",)))
    assert printed.count("letterboxed") == page.count("letterboxed") == 1
    assert printed.index("c.onnx") < printed.index("only c") < printed.index("Common to") < printed.index("letterboxed")
