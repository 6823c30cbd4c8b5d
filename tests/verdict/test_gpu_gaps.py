"""What a GPU that was asked for, and ran nothing, does to the exit status."""

import pytest

from paritop import Report, Result, Verdict


def status(ran, skipped):
    results = tuple(
        Result(
            source="a.onnx",
            converted="a.tflite",
            device=name.partition("/")[0],
            target=name,
            verdict=verdict,
            message="",
        )
        for names, verdict in ((ran, Verdict.PASS), (skipped, Verdict.SKIPPED))
        for name in names
    )
    return Report(results=results, required_accelerators=["gpu"]).exit_status


@pytest.mark.parametrize(
    ("ran", "skipped", "expected"),
    [
        (["host", "host/gpu"], [], 0),
        (["host"], ["host/gpu"], 3),
        (["host", "phone", "phone/gpu"], ["host/gpu"], 0),
        (["host", "phone", "host/gpu"], ["phone/gpu"], 3),
    ],
)
def test_a_device_stands_in_for_the_hosts_gpu_but_not_the_other_way_round(ran, skipped, expected):
    assert status(ran, skipped) == expected
