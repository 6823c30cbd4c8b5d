"""NumPy's types by name, with the narrow floats that it lacks."""

from typing import Any

import numpy as np


def dtype_named(name: str) -> np.dtype[Any]:
    """ml_dtypes is imported only for one of its own types, such as bfloat16, since that can take a second."""
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (It registers their names.)
    return np.dtype(name)
