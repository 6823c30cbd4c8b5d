"""Each part of paritop is imported only when it is needed, since every start waits for what is."""

import subprocess
import sys

import pytest

from paritop import frontend


@pytest.mark.parametrize("name", frontend.__all__)
def test_every_name_is_found(name):
    assert getattr(frontend, name) is not None


def test_an_unknown_name_is_refused():
    with pytest.raises(AttributeError, match="no_such_name"):
        _ = frontend.no_such_name


def test_starting_the_workers_early_loads_neither_the_engine_nor_numpy():
    script = "import sys; from paritop.frontend import head_start; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"paritop.frontend", "paritop.engine", "numpy"} & set(modules) == {"paritop.frontend"}
