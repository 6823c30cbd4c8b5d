"""The report files, read back by real parsers, and the command that reproduces a cell."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from datetime import date
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from markdown_it import MarkdownIt

from paritop import Engine, ParitopError, Report, Result, Settings, Verdict
from paritop.history.baseline import BaselineDifference, BaselineReport
from paritop.results import Divergence, Finding, Layer, Operator, OutputResult, Run, Unpaired
from paritop_tui.formatting.text import printable
from paritop_tui.reports import reproduce
from paritop_tui.reports.files import REPORT_KINDS, write_reports
from tiny import unary

PASS = Result(source="a.onnx", converted="a.tflite", verdict=Verdict.PASS, message="fine")
ODD = "<script>]]>&\"'`|\\|``` **b** [l](http://x) @me {{1}}\x00\x1b\n# \udcff\uffff模`"
FLAGS = "--junit out/j.xml --markdown out/r.md --html out/r.html --model-explorer out/n.json"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


async def written(folder, report):
    paths = {kind: folder / kind for kind in REPORT_KINDS[: 3 + any(result.layers for result in report.results)]}
    async with Engine(folder, Settings(devices=()), watch=False) as engine:
        await write_reports(engine, report, paths)
    markdown = MarkdownIt("commonmark").enable("table").render(paths["markdown"].read_text("utf-8"))
    return ElementTree.parse(paths["junit"]).getroot(), Page(markdown), Page(paths["html"].read_text("utf-8"))


def test_check_writes_every_report(paritop, models):
    source, faulty = models.source(), models.faulty()
    models.faithful(), models.junk()
    run = paritop("check", ".", "--no-devices", "--json", *FLAGS.split(), cwd=models.folder)
    assert (run.returncode, run.stderr) == (1, "")
    (failure,) = (result for result in json.loads(run.stdout)["results"] if result["verdict"] == "fail")
    out = models.folder / "out"
    junit, page = ElementTree.parse(out / "j.xml").getroot(), Page((out / "r.html").read_text("utf-8"))
    assert [junit.get(total) for total in ("tests", "failures", "errors")] == ["3", "1", "1"]
    for text in junit.find(".//failure").get("message"), (out / "r.md").read_text("utf-8"), page.text:
        assert "down_conv/Conv (Conv)" in text
        assert failure["findings"][0]["message"] in " ".join(text.split())

    assert "Layer down_relu, at fault" in page.text and "Top classes" in page.text
    assert page.tags.count("svg") == 4 + 3 + 3  # of the layer at fault, and of the output of each that ran
    assert not {"script", "link", "img", "iframe", "object"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert "url(" not in page.text and "@import" not in page.text

    nodes = json.loads((out / "n.json").read_text())["results"]
    onnx_nodes = {node.name for node in onnx.load(source).graph.node}
    tensors = {tensor["name"] for tensor in Interpreter(str(faulty)).get_tensor_details()}
    red = {name for name, node in nodes.items() if "bgColor" in node}
    assert set(nodes) <= onnx_nodes | tensors and "down_conv/Conv" in red and red & tensors
    passing = json.loads((out / "n.net_good.tflite.json").read_text())["results"]
    assert min(node["value"] for node in passing.values()) > 100


async def test_names_stay_text(tmp_path):
    operator = Operator(name=ODD, type=ODD, attributes={ODD: ODD})
    layer = Layer(source=ODD, converted=ODD, op=ODD, shape=(), match=ODD, at_fault=True, pinned=True)
    names = dict.fromkeys(["source", "converted", "message", "headline"], ODD)
    result = Result(
        **names | dict.fromkeys(["target", "detail", "runtime", "runtime_version"], ODD),
        verdict=Verdict.FAIL,
        samples=1,
        notes=(ODD,),
        outputs=(OutputResult(**names, shape=(), match=ODD, verdict=Verdict.FAIL),),
        first_divergence=Divergence(source=ODD, converted=ODD, op=ODD, node=ODD, confirmed=True),
        findings=(Finding(kind=ODD, message=ODD, evidence=ODD, fix=ODD),),
        layers=(replace(layer, snr_db=float("nan"), source_ops=(operator,), converted_ops=(operator,)),),
    )
    report = BaselineReport(
        results=(result,),
        unpaired=(Unpaired(path=ODD, reason=ODD),),
        required_devices=[ODD],
        differences=(BaselineDifference(source=ODD, converted=ODD, target=ODD, kind="worse", message=ODD),),
    )
    junit, markdown, page = await written(tmp_path, report)
    assert junit[0].get("name") == printable(ODD).replace("\uffff", "\\uffff")
    assert not {"script", "a", "strong", "h1"} & set(markdown.tags) and markdown.tags.count("td") == 8
    assert "script" not in page.tags and not {"\0", "\x1b"} & set(page.text)
    assert printable(ODD) in markdown.text and printable(ODD) in page.text
    assert json.loads((tmp_path / "model_explorer").read_text(), parse_constant=pytest.fail)["results"][ODD]


def compared(kind):
    difference = BaselineDifference(source="a.onnx", converted="a.tflite", target="host", kind=kind, message="why")
    return BaselineReport(results=(PASS,), differences=(difference,))


@pytest.mark.parametrize(
    ("report", "status"),
    [
        (Report(results=(PASS,)), 0),
        (compared("better"), 0),
        (compared("worse"), 1),
        (compared("missing"), 1),
        (compared("other_inputs"), 3),
        (Report(results=()), 3),
        (Report(results=(replace(PASS, verdict=Verdict.SKIPPED),)), 3),
        (Report(results=(PASS, replace(PASS, target="b", verdict=Verdict.INCONCLUSIVE))), 3),
        (Report(results=(PASS,), required_devices=["absent"]), 3),
    ],
)
async def test_no_report_is_greener_than_the_exit_status(tmp_path, report, status):
    junit, markdown, page = await written(tmp_path, report)
    assert report.exit_status == status
    assert (junit.get("failures") != "0", junit.get("errors") != "0") == (status == 1, status == 3)
    for text in markdown.text, page.text:
        assert [word in text for word in ("PASSED", "FAILED", "UNPROVEN")] == [status == each for each in (0, 1, 3)]


async def test_markdown_fits_a_comment_and_keeps_the_failure(tmp_path):
    results = [replace(PASS, converted=f"{number}.tflite", notes=("layer " * 20,)) for number in range(1000)]
    await written(tmp_path, Report(results=(*results, replace(PASS, converted="z", verdict=Verdict.FAIL))))
    text = (tmp_path / "markdown").read_text("utf-8")
    assert len(text) < 65_536 and "| `z` |" in text and "more, which" in text


async def test_a_report_that_cannot_be_written_does_not_stop_the_rest(tmp_path):
    paths = {"junit": tmp_path, "model_explorer": tmp_path / "n.json", "markdown": tmp_path / "r.md"}
    with pytest.raises(ParitopError, match=r"cannot be written.*no layers"):
        await write_reports(Engine(tmp_path), Report(results=(PASS,)), paths)
    assert "PASSED" in paths["markdown"].read_text("utf-8")


def test_a_report_replaces_no_model_and_outlives_no_run(paritop, models):
    model, old = models.source(), models.folder / "j.xml"
    before = model.read_bytes()
    run = paritop("check", "--html", model, models.faithful())
    assert (run.returncode, model.read_bytes()) == (2, before)
    old.write_text("<testsuites/>")
    models.configure("samples = [")
    assert paritop("check", models.folder, "--junit", old).returncode == 2
    assert old.read_text() == ""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("folder", ["-it's [1]* $(x)", "a\\b\n\x1b\udcff模"])
async def test_the_command_reproduces_one_cell(tmp_path, folder):
    for name, op in ("net", "Tanh"), ("net_b", "Sin"), ("net_c", "Tanh"):
        unary(tmp_path / folder / f"{name}.onnx", op)
    (tmp_path / "paritop.toml").write_text('[[target]]\nname = "one"\nthreads = 1')
    async with Engine(tmp_path, Settings(devices=(), seed=7, samples=3), watch=False) as engine:
        [_ async for _ in engine.events()]
        result = next(each for each in engine.report().results if each.target == "host" and not each.passed)
        line = reproduce.command(engine, result)
    assert line == printable(line)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    run = subprocess.run(["bash", "-c", f"{line} --json"], capture_output=True, env=os.environ | {"PATH": path})
    (again,) = json.loads(run.stdout)["results"]
    assert (again["converted"], again["outputs"]) == (result.converted, result.to_json()["outputs"])


def test_the_command_names_a_device_and_its_accelerator(tmp_path):
    line = reproduce.command(Engine(tmp_path), replace(PASS, device="10.0.0.2:5555", target="10.0.0.2:5555/gpu"))
    assert line.endswith("--target 10.0.0.2:5555/gpu --device 10.0.0.2:5555 --accelerator gpu --seed 0")


async def test_a_model_that_regressed_counts_once_and_is_no_pass(tmp_path):
    cell = {"source": PASS.source, "converted": PASS.converted, "target": "host"}
    differences = tuple(BaselineDifference(**cell, kind="worse", message=f"{name} fell") for name in "ab")
    _, markdown, _ = await written(tmp_path, BaselineReport(results=(PASS,), differences=differences))
    assert "1 regression," in markdown.text and "regressed" in markdown.text and "✅" not in markdown.text


async def test_the_page_has_the_date_and_the_note_on_a_save_and_folds_what_is_long(models, tmp_path):
    models.source(), models.faulty()
    async with Engine(models.folder, Settings(devices=()), watch=False) as engine:
        [_ async for _ in engine.events()]
        (result,), before = engine.report().results, date.today()
        engine.history.annotate(Run(id=0, time=0, result=result), "without <b>padding</b>")
    async with Engine(models.folder, Settings(devices=()), watch=False) as engine:
        [_ async for _ in engine.events()]
        await write_reports(engine, engine.report(), {"html": tmp_path / "r.html"})
    html = (tmp_path / "r.html").read_text("utf-8")
    unfolded = Page(re.sub("<details>.*?</details>", "", html, flags=re.S))
    assert "without <b>padding</b>" in unfolded.text and "down_conv/Conv" in unfolded.text
    assert str(before) in unfolded.text or str(date.today()) in unfolded.text
    assert (unfolded.tags.count("table"), unfolded.tags.count("svg")) == (1, 0)
    assert "parts of the data" not in html
