"""Mixed-precision TFLite files on the runtimes that devices have."""

import itertools

import pytest

from paritop.backends.litert.backend import BACKEND as litert
from paritop.core.activations import Activations
from paritop.core.mixing import MixPlan
from paritop.core.runtime_options import RuntimeOptions
from targets.adb.models import as_model
from targets.adb.support import run_on


@pytest.fixture(params=["target", "phone_target"])
def anywhere(request, lab):
    return request.getfixturevalue(request.param)


async def test_a_device_computes_what_the_host_does(anywhere, tmp_path):
    from backends.tflite_files import branches_of_many_kinds, decibels, opened

    _, path, x = branches_of_many_kinds(tmp_path)
    own, signature = opened(path), litert.describe(path).signatures[0]
    inputs, names = {signature.inputs[0].name: x}, [each.name for each in signature.outputs]
    for at, kinds in enumerate([[Activations.FLOAT], [Activations.INT16], [*Activations, None]]):
        listed = {op.name: kind for op, kind in zip(own.graph().ops, itertools.cycle(kinds)) if kind}
        (mixed,) = own.write_mixed(MixPlan(activations=listed), tmp_path / f"{at}.tflite")
        expected = litert.load(mixed, RuntimeOptions()).run(signature.name, inputs, names)
        actual = await run_on(anywhere, as_model(mixed, inputs, names, signature.name), inputs)
        assert min(decibels(actual[name], each) for name, each in zip(names, expected, strict=True)) > 35
