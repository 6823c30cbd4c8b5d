"""What a GPU's result says, and which inputs may fail a right file in float16."""

import numpy as np
import pytest

from configured import check, noise
from gpu.support import ON_GPUS, by_target
from gpu.test_litert import SHAPE, chain, on_gpus, verdicts
from paritop.core.privacy import public_part

# The cube of 255 passes float16's range, and that of 12 does not.
CUBES = "a = MUL x x", "b = MUL a x", "y = MUL b down"


def test_the_sample_of_very_large_values_does_not_condemn_a_right_file(tmp_path):
    chain(tmp_path, *CUBES, down=2.0**-4)
    results = on_gpus(tmp_path)
    assert verdicts(results) == ["pass"] * 3, results["host/gpu-fp16"].message


@pytest.mark.parametrize("last", ["y = ADD d m", "y = DIV m d"], ids=["to infinity", "to a wrong number"])
def test_nor_do_the_probes_that_go_past_a_clip(tmp_path, last):
    steps = "a = MUL x x", "b = MUL a a", "c = ADD b one", "d = MUL c down", "e = MINIMUM x top", "m = MUL e a"
    chain(tmp_path, *steps, last, one=1.0, down=2.0**-4, top=6.0)
    results = on_gpus(tmp_path)
    assert verdicts(results) == ["pass"] * 3, results["host/gpu-fp16"].message
    assert any("fp16's range ends there" in note for note in results["host/gpu-fp16"].notes)


def test_an_overflow_on_one_sample_of_the_data_fails_and_the_host_foresees_it(tmp_path):
    chain(tmp_path, *CUBES, down=2.0**-4)
    for index in range(12):
        np.save(tmp_path / f"{index:02}.npy", noise(*SHAPE, seed=index) * (50 if index == 9 else 1))
    results = by_target(check(tmp_path, '[inputs.x]\nfiles = "*.npy"', ON_GPUS))
    assert verdicts(results) == ["pass", "pass", "fail"]
    foreseen, failed = results["host"].fp16_range, results["host/gpu-fp16"]
    assert (
        (foreseen.name, foreseen.sample) == (failed.first_divergence.converted, failed.failing_input.sample) == ("b", 9)
    )


def test_the_notes_name_the_adapter_and_software_has_no_latency(tmp_path):
    chain(tmp_path, "t = TANH x", "y = MUL t up", up=2.0)
    result = on_gpus(tmp_path)["host/gpu"]
    found = result.acceleration
    assert found.adapter in result.notes[0] and result.notes[1] == "The accelerator took all 2 operators."
    assert (
        found.is_software == ("software" in result.notes[0]) == (result.latency_ms is None) == (not result.timed_runs)
    )
    assert public_part(result).acceleration == found and result.to_json()["acceleration"]["taken"] == 2


def test_what_float16_costs_a_right_file_blames_no_operator(tmp_path):
    """Beside 4096, float16's step is 4, so little is left of a small square."""
    chain(
        tmp_path, "t = MUL x x", "a = ADD t up", "r = MINIMUM a top", "y = ADD r down", up=4096.0, top=5e3, down=-4096.0
    )
    result = on_gpus(tmp_path)["host/gpu-fp16"]
    assert (result.verdict, result.reason, result.first_divergence) == ("inconclusive", "costly", None), result.message
    assert "The file is right, but host/gpu-fp16 computes in fp16" in result.message and "advise" not in result.message
