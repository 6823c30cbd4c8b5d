"""Calling a backend as a worker does."""

import numpy as np

from paritop.core.mapped_arrays import store
from paritop.core.runtime_options import RuntimeOptions

IMAGES = np.random.default_rng(1).uniform(0, 255, (2, 8, 8, 3)).astype(np.float32)
X = np.array([[0.5, 1.0, 1.5, 2.5]], np.float32)


class Session:
    def __init__(self, backend, path, **options):
        self.info = backend.describe(path)
        self.loaded = backend.load(path, RuntimeOptions(**options))
        self.inputs, self.outputs = self.info.signatures[0].inputs, self.info.signatures[0].outputs

    def __call__(self, *arrays, names=None, signature=None):
        """The named tensors, or the one output."""
        chosen = next(one for one in self.info.signatures if signature in (None, one.name))
        feeds = {spec.name: array for spec, array in zip(chosen.inputs, arrays, strict=True)}
        if names:
            return self.loaded.run(chosen.name, feeds, names)
        (spec,) = chosen.outputs
        (result,) = self.loaded.run(chosen.name, feeds, [spec.name])
        assert result.dtype.name == spec.dtype and result.flags.c_contiguous
        return result


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_keeps_state_until_reset(session, *arrays):
    assert session.info.stateful
    first = session(*arrays)
    assert not np.allclose(session(*arrays), first)
    session.loaded.reset()
    np.testing.assert_array_equal(session(*arrays), first)


def in_files(arrays, folder):
    """As a plan for a mixed file takes them."""
    with (folder / "arrays").open("ab") as file:
        return {name: store(np.asarray(values), file) for name, values in arrays.items()}
