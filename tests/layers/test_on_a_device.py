"""Rounded files are judged on a device as they are on the host. The device is the tests' own."""

import pytest

import paritop
from configured import PAIR, configure
from converting import KERNELS, TWO_LAYERS, assert_cleared, blamed, fp16, int4, int8, model, save_pair

pytestmark = pytest.mark.parametrize(("convert", "precision"), [(int8, "int8"), (fp16, "fp16"), (int4, "int4_weights")])


def on_host_and_device(folder, changed, convert):
    save_pair(folder, model(TWO_LAYERS, **KERNELS), changed, convert)
    configure(folder, PAIR)
    return paritop.check(folder).results


def test_a_faithful_file_earns_a_full_pass(device, tmp_path, convert, precision):
    host, there = on_host_and_device(tmp_path, None, convert)
    assert (host.target, there.target, there.precision) == ("host", device.serial, precision)
    assert_cleared(host)
    assert_cleared(there)
    assert there.outputs[0].metrics.snr_db == pytest.approx(host.outputs[0].metrics.snr_db, abs=3)


def test_a_fault_in_the_file_is_placed_there_too(device, tmp_path, convert, precision):
    scaled = model(TWO_LAYERS, **KERNELS | {"v": KERNELS["v"] * 1.1})
    host, there = on_host_and_device(tmp_path, scaled, convert)
    assert (there.target, there.precision) == (device.serial, precision)
    assert (blamed(host), blamed(there)) == ("second", "second")
    assert any("The fault is in the file itself" in note for note in there.notes)
