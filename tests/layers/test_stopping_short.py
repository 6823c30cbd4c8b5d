"""When a runtime's error ends the tests of the layers, nothing passes, and rounding is not taken for a fault."""

import pytest

from converting import KERNELS, TWO_LAYERS, checked, dynamic, fp32, model
from paritop.errors import ModelError, UnavailableError
from paritop.targets.inspected_model import InspectedModel

SOURCE, WRONG = model(TWO_LAYERS, **KERNELS), model(TWO_LAYERS, **KERNELS | {"u": KERNELS["u"].T.copy()})


def refuse(monkeypatch, problem):
    async def sketches(self, names, *others, **options):
        if names:
            raise problem
        return {}

    monkeypatch.setattr(InspectedModel, "sketches", sketches)


@pytest.mark.parametrize(
    ("changed", "convert", "verdict"),
    [(SOURCE, dynamic, "inconclusive"), (WRONG, dynamic, "inconclusive"), (WRONG, fp32, "fail")],
    ids=["good outputs", "a loss that may be rounding", "a difference in float32"],
)
def test_a_runtimes_error_is_no_pass(tmp_path, monkeypatch, changed, convert, verdict):
    refuse(monkeypatch, ModelError("Failed to allocate memory"))
    result = checked(tmp_path, SOURCE, changed, convert)
    assert result.verdict == verdict
    assert "Failed to allocate memory" in " ".join([result.message, *result.notes])


def test_layers_that_no_tool_can_see_leave_a_starred_pass(tmp_path, monkeypatch):
    refuse(monkeypatch, UnavailableError("it returns no inner tensors"))
    result = checked(tmp_path, SOURCE, convert=dynamic)
    assert (result.verdict, result.outputs_only) == ("pass", True)
