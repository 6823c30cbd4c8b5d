"""What is kept from one save to the next saves work, and hides no fault."""

import onnx
import pytest

from configured import HOST_ONLY, PAIR, configure
from converting import KERNELS, TWO_LAYERS, assert_cleared, blamed, dynamic, fp32, model, normal, save_pair
from paritop import Engine
from paritop.core import requests
from paritop.events import Idle
from paritop.layers.constants import comparison
from paritop.targets.inspected_model import InspectedModel
from tiny import Listener

TABLE = normal(3000, 16)
LOOKUP = "(int64[1,4] x) => (float[1,4,16] y) { [lookup] a = Gather(table, x) y = Tanh(a) }"


async def results_of_saves(folder, source, saves):
    """The result after each save. Each is a model with its converter."""
    save_pair(folder, source, *saves[0])
    configure(folder, PAIR)
    async with Engine(folder, HOST_ONLY) as engine:
        listener, found = Listener(engine), []
        for changed, convert in saves:
            if found:
                convert(onnx.load_from_string(changed.SerializeToString()), folder / ".new.onnx")
                (folder / ".new.onnx").replace(folder / "out.onnx")
            before = found[-1].converted_hash if found else None
            await listener.until(Idle, lambda _, before=before: engine.report().results[0].converted_hash != before)
            found += engine.report().results
    return found


def renamed(original, name):
    copy = onnx.load_from_string(original.SerializeToString())
    copy.producer_name = name
    return copy


async def test_a_float_constant_is_found_once_and_one_changed_row_is_still_a_fault(tmp_path, monkeypatch):
    looked_for, match_constant = [], comparison.match_constant
    monkeypatch.setattr(comparison, "match_constant", lambda *args: looked_for.append(args[0]) or match_constant(*args))
    source, spoilt = model(LOOKUP, table=TABLE), TABLE.copy()
    spoilt[1234] += 1
    right = await results_of_saves(tmp_path, source, [(renamed(source, name), fp32) for name in "ab"])
    assert ([each.verdict for each in right], looked_for) == (["pass", "pass"], ["table"])
    wrong = model(LOOKUP, table=spoilt)
    saves = [(each, fp32) for each in (renamed(source, "a"), wrong, renamed(wrong, "b"), renamed(source, "b"))]
    assert [each.verdict for each in await results_of_saves(tmp_path, source, saves)] == [
        "pass",
        "fail",
        "fail",
        "pass",
    ]


async def test_quantizing_anew_runs_only_the_target_for_inner_tensors(tmp_path, monkeypatch):
    on_plain_kernels, ask = [], InspectedModel.ask

    def noting(self, question, overrides=None):
        if isinstance(question, requests.Sketch) and not self.session.options.optimise:
            on_plain_kernels.append(self.float_copy)
        return ask(self, question, overrides)

    monkeypatch.setattr(InspectedModel, "ask", noting)
    source = model(TWO_LAYERS, **KERNELS)
    for result in await results_of_saves(tmp_path, source, [(source, dynamic), (source, _with_doc_string)]):
        assert_cleared(result)
    assert len(on_plain_kernels) == 2  # The source and the float copy, at the first save.


def _with_doc_string(original, path):
    dynamic(original, path)
    quantized = onnx.load(path)
    quantized.doc_string = "again"
    onnx.save(quantized, path)


@pytest.mark.parametrize(
    ("wrong", "culprit"),
    [
        (model(TWO_LAYERS.replace("Tanh", "Softsign"), **KERNELS), "bend"),
        (model(TWO_LAYERS, **KERNELS | {"v": KERNELS["v"].T.copy()}), "second"),
    ],
    ids=["an operator", "a kernel"],
)
async def test_a_fault_after_a_right_save_is_found_as_by_a_fresh_check(tmp_path, wrong, culprit):
    source = model(TWO_LAYERS, **KERNELS)
    first, second, third = await results_of_saves(
        tmp_path, source, [(each, dynamic) for each in (source, wrong, source)]
    )
    assert blamed(second) == culprit
    assert_cleared(third)
    assert third.layers == first.layers != ()
