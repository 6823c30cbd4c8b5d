"""optimum-intel keeps the keys and values of cross-attention in a state that stores what it has read."""

import numpy as np
import pytest

from paritop.core.runtime_options import RuntimeOptions

pytest.importorskip("openvino", reason="needs the openvino extra")


def test_such_a_state_can_be_given_its_values(tmp_path):
    from paritop.backends.openvino.backend import BACKEND
    from paritop.backends.openvino.startup import ov

    ops, random = ov.opset13, np.random.default_rng(0)
    queries, encoded = (ops.parameter([-1, 2, -1, 8], np.float32, name=name) for name in ("queries", "encoded"))
    states = [
        ops.read_value(ops.multiply(encoded, np.float32(at + 2)), str(at), np.float32, [-1, 2, -1, 8]) for at in (0, 1)
    ]
    attended = ops.scaled_dot_product_attention(queries, *states)
    attended.output(0).set_names({"attended"})
    sinks = [ops.assign(each, str(at)) for at, each in enumerate(states)]
    ov.save_model(ov.Model([ops.result(attended)], sinks, [queries, encoded]), tmp_path / "a.xml", False)

    inspector = BACKEND.inspect(tmp_path / "a.xml", "", RuntimeOptions(optimise=False))
    inputs = {name: random.standard_normal((1, 2, 50, 8), np.float32) for name in ("queries", "encoded")}
    names = ["attended", *(stored for stored, _ in inspector.graph().state)]
    first = inspector.compute(inputs, {}, names)
    later = inspector.compute(inputs, {read: first[stored] for stored, read in inspector.graph().state}, names)
    np.testing.assert_allclose(later["attended"], first["attended"], atol=1e-5)
