"""The commands on folders, with an encoder and a decoder on both sides."""

import shutil

import pytest

from configured import HOST_ONLY, WARM, check, expect, verdicts
from language import building
from paritop import Engine, UsageError, api, commands

MERGED = "decoder_model_merged.onnx"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    building.optimum(building.source(root / "t5", "t5"), root / "export")
    wrong = building.load(root / "t5")
    wrong.encoder.final_layer_norm.weight.data *= -1
    building.optimum(root / "t5", root / "wrong", wrong)
    shutil.copy(root / "export" / MERGED, root / "wrong")
    return root


@pytest.fixture
def run(made, tmp_path, monkeypatch):
    """On warm workers, in a copy of the files."""
    monkeypatch.chdir(shutil.copytree(made, tmp_path, dirs_exist_ok=True))
    for module in ("loop", "single_pass"):
        monkeypatch.setattr(f"paritop.live.{module}.HostWorkers", lambda: WARM.workers)
    monkeypatch.setattr("asyncio.run", WARM.runner.run)
    return WARM.runner.run


def test_half_of_a_model_is_never_green(run, tmp_path):
    for name in ("broken", "missing", "alone"):
        shutil.copytree("export", name)
    (tmp_path / "broken/encoder_model.onnx").write_text("cut short")
    (tmp_path / "missing/encoder_model.onnx").unlink(), (tmp_path / "alone" / MERGED).unlink()
    results = {each.converted.split("/")[0]: each for each in check(tmp_path, settings=HOST_ONLY).results}
    assert len(results) == 5
    expect(results["export"], "pass")
    expect(results["wrong"], "fail")
    expect(results["broken"], "error", "broken/encoder_model.onnx cannot be read")
    expect(results["missing"], "error", "needs its encoder")
    expect(results["alone"], "inconclusive", "only the encoder")


def test_two_exports_are_compared_whole(run):
    expect(api.compare("export", "wrong", probes=False), "fail")
    shutil.copy(f"export/{MERGED}", "wrong/decoder_model_merged_q4.onnx")
    with pytest.raises(UsageError, match="several conversions"):
        api.compare("export", "wrong")
    assert len(run(api._once(Engine.for_pair("export", "wrong", HOST_ONLY))).results) == 2


def test_a_recording_of_a_folder_stands_in_for_it(run):
    assert run(commands.record("t5", "recorded", "host", HOST_ONLY))
    expect(api.compare("recorded", "export"), "pass")
    expect(api.compare("recorded", "wrong"), "fail")


def test_init_changes_no_verdict(run, tmp_path):
    shutil.rmtree("wrong")
    assert f'source = "t5"\nconverted = "export/{MERGED}"' in run(commands.init(".")).read_text()
    assert verdicts(check(tmp_path, settings=HOST_ONLY)) == {f"export/{MERGED}": "pass"}
