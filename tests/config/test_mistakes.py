import re
from pathlib import Path

import msgspec
import pytest

from configured import HOST_ONLY, PAIR, check, configure, expect, next_result, only, twins
from paritop import Engine, UsageError
from paritop.config import devices, runners, schema
from paritop.events import Planned
from tiny import Listener

MISTAKES = [
    ("\nsampels = 3", "line 2: sampels: unknown key. Did you mean samples?"),
    ('samples = "8"', "line 1: samples: Expected a whole number"),
    ("samples =\xa08", "no-break space"),
    ("tolerance = { rule = 'detections', box_scale = [1] }", "line 1: tolerance.box_scale: `box_scale` is one"),
    ("samples = 0", "line 1: samples: Expected a whole number >= 1"),
    ("timeout = nan", "line 1: timeout:"),
    ("[pair]\nsource = 'a'", "line 1: pair: write [[pair]]"),
    ("[[pair]]\nconverted = 'a'", "line 1: pair: missing required key `source`"),
    (PAIR + PAIR + "layout = {}", "line 7: pair.layout: unknown key. Did you mean layouts?"),
    (PAIR + "seed = 1", "line 4: pair.seed: unknown key. Move it above"),
    (PAIR + "tolerance = { rule = 'alclose' }", "line 4: pair.tolerance: it needs a known `rule`. Did you mean allc"),
    (PAIR + "tolerance = { rule = 'openvino', esp = 1 }", "line 4: pair.tolerance.esp: unknown key. Did you mean eps"),
    (PAIR + "tolerance = { rule = 'snr' }", "line 4: pair.tolerance: missing required key `db`"),
    (PAIR + "tolerance = 1e-3", "line 4: pair.tolerance: Expected a table"),
    (PAIR + "layouts.x = ['NCHW', 'NHW']", "line 4: pair.layouts: `layouts` of x must be two orders"),
    (PAIR + "outputs = [\n'a',\n3,\n]", "line 4: pair.outputs: Expected text"),
    (PAIR + "convert = 'a && b'", "line 4: pair.convert: `convert` runs with no shell"),
    (PAIR + "convert = ' '", "line 4: pair.convert: `convert` is blank"),
    (PAIR + 'convert = "a \'b"', "line 4: pair.convert: `convert` has a quote"),
    (PAIR + "convert = 'a {precision}'", "{precision} needs a list"),
    (PAIR + "convert_env.A = 'b'", "line 4: pair.convert_env: `convert_env` does nothing"),
    (PAIR + "reference = 'hots'", "line 4: pair.reference: no such target. Did you mean host?"),
    ("[precision_tolerance]\nfp61 = { rule = 'exact' }", "line 2: precision_tolerance.fp61: 'fp61' is not known"),
    ("[inputs.x]\n\ndistribution = 'unifrom'", "line 3: inputs.x.distribution: 'unifrom' is not known. Did you mean"),
    ("[inputs.x]\ndistribution = 'uniform'", "needs `low` and `high`"),
    ("[[target]]\nname = 'a'\n[[target]]\nname = 'a'", "line 4: target.name: a is given twice"),
    ("ignore = ['!']", "line 1: ignore: '!' is no pattern"),
    ('\n[[pair]]\nsource = "models\\net\\x.onnx"', "forward slashes"),
    ("samples = 1\nsamples = 2\n", "line 2"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
def test_a_mistake_gets_its_key_its_line_and_a_suggestion(tmp_path, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        check(tmp_path, text)


@pytest.mark.parametrize(
    "line",
    [
        "names.y = 'yy'",
        "layouts.yy = ['AB', 'BA']",
        "output_tolerance.yy = { rule = 'exact' }",
        "inputs.yy = { distribution = 'normal' }",
        "outputs = ['yy']",
    ],
)
def test_a_misspelt_tensor_is_an_error(tmp_path, line):
    twins(tmp_path)
    expect(only(tmp_path, PAIR + line), "error", "yy")


@pytest.mark.parametrize("source", ["nett.onnx", "old/*.onnx", "n" * 300 + ".npz"], ids=["name", "glob", "long"])
def test_a_rule_for_a_source_that_is_not_there_is_never_green(tmp_path, source):
    twins(tmp_path)
    (tmp_path / "out.onnx").rename(tmp_path / "net_opt.onnx")
    assert check(tmp_path, f"[[pair]]\nsource = '{source}'\ntolerance = {{ rule = 'exact' }}").exit_status == 3


async def test_the_last_good_configuration_stays_in_use(tmp_path):
    twins(tmp_path, 0.01)
    configure(tmp_path, PAIR + "tolerance = { rule = 'decimal', decimal = 1 }")
    async with Engine(tmp_path, HOST_ONLY) as engine:
        listener = Listener(engine)
        expect(await next_result(listener), "pass")
        configure(tmp_path, PAIR + "tolerence = 1")
        assert "line 4" in (await listener.until(Planned)).config_problem
        twins(tmp_path, 0.02)
        expect(await next_result(listener), "pass", "1 decimals")
        configure(tmp_path, PAIR)
        assert not (await listener.until(Planned)).config_problem
        expect(await next_result(listener), "fail")


def test_every_key_is_documented():
    pages = "".join(
        (Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in ("configuration", "devices", "runners")
    )
    named = [each for module in (schema, devices, runners) for each in vars(module).values()]
    tables = [each for each in named if isinstance(each, type) and issubclass(each, schema.Table)]
    keys = {field.name for table in tables for field in msgspec.structs.fields(table)}
    assert {key for key in keys if not re.search(rf"`\[*{key}\]*`", pages)} == set()
