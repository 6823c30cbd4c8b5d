"""Programs written against a release keep working: names may be added to these lists, and never removed."""

import dataclasses
import inspect
import re
import shutil
from pathlib import Path

import pytest

import paritop
from paritop import events, results, values
from paritop.history.store import History
from tiny import DIGITS, GOOD, digits_folder

FIELDS = {
    paritop.Settings: "samples seed timeout devices poll allow_commands layers accelerators only targets probes "
    "data preprocessing keep_models",
    paritop.Report: "results unpaired required_devices required_targets required_accelerators unlisted_devices",
    paritop.Result: "source converted device target runtime runtime_version precision samples seed verdict message "
    "headline detail outputs_only notes inputs outputs first_divergence findings layers seconds latency_ms "
    "source_hash converted_hash converted_bytes reason probes failing_input untested assumptions chain task data "
    "sample_names generated_inputs latency_quartiles_ms timed_runs acceleration fp16_range",
    results.Acceleration: "adapter is_software taken operators fallen_back",
    results.LargeTensor: "name op largest sample others",
    results.TaskResult: "kl_by_position "
    "kind samples agreement source_score converted_score changed summary score_name figures "
    "certainty outputs harmed_classes samples_needed scores classes",
    results.Score: "name source converted",
    results.ClassFigures: "index name answers agreement source_score converted_score",
    results.PictureObjects: "source converted labels",
    results.PictureObject: "name confidence corners keypoints mask differs",
    results.Mask: "width height runs",
    results.HarmedClass: "index name change small_regions samples agreement verdict examples",
    results.ChangedSample: "written sample source converted position index severity text file objects",
    results.DataUsed: "name kind available preprocessing unreadable unreadable_count",
    results.Advice: "source converted samples on_real_data keep_float operators curve settings advised "
    "weights_snr_db activations_snr_db ranges fitted_on score_name notes",
    results.RangeChange: "tensor calibrated fitted clips",
    results.AdvicePoint: "kept size_bytes snr_db agreement score passes verdict message float_weights in_16_bits "
    "new_ranges latency_ms is_all_float",
    results.OperatorCost: "name type snr_db added_bytes weights_snr_db activations_snr_db mend",
    results.FailingInput: "description sample",
    results.OutputResult: "source converted shape match verdict message headline metrics tolerance snr_by_sample "
    "reason sample_numbers",
    results.InputMatch: "source converted shape match values",
    results.Metrics: "max_abs mean_abs std_abs max_rel rmse byte_rmse cosine snr_db nan_source nan_converted "
    "inf_source inf_converted top1 top5 worst",
    results.WorstElement: "sample index source converted",
    results.Tolerance: "rule limit tightest description",
    results.Unpaired: "path reason is_conversion",
    events.Planned: "pairs targets unpaired config_problem",
    events.Pending: "cell stage done total partial device percent",
    events.Finished: "result unchanged inspecting",
    events.Inspecting: "cell step percent",
    events.Inspected: "result",
    events.Remembered: "cell saves baseline",
    results.Run: "id time result note",
    values.Values: "inputs converted_inputs tensors",
    values.Compared: "name source converted channel_axis parts",
    results.Divergence: "source converted op node confirmed module module_type location code delegate",
    results.Finding: "kind message evidence fix",
    results.Layer: "source converted op shape match snr_db own_snr_db max_abs at_fault pinned source_ops converted_ops "
    "module",
    results.Operator: "name type attributes",
    events.DevicesChanged: "devices hint",
    events.DeviceStatus: "serial state name platform runtimes problem",
    events.Activity: "text warning",
    events.ConverterOutput: "source line",
    events.Unapproved: "texts",
    events.Reading: "paths",
}
PARAMETERS = {
    paritop.compare: "source converted samples seed timeout layers probes allow_commands data",
    paritop.check: "folder settings",
    paritop.Engine: "folder settings watch",
    paritop.Engine.for_pair: "source converted settings",
    paritop.Engine.rerun: "self cells",
    paritop.Engine.cancel: "self cells",
    paritop.Engine.convert: "self cells",
    paritop.Engine.approve: "self texts",
    paritop.Engine.pin: "self pair layers",
    paritop.Engine.advise: "self cell keep report",
    paritop.Engine.start_advice: "self cell keep",
    paritop.Engine.prefer: "self pair",
    paritop.Engine.values: "self cell sample layer",
    values.Values.save: "self path",
    History.annotate: "self run note",
    History.set_baseline: "self cell run",
    History.whole: "self run",
}


def test_the_names():
    names = "Cell Engine Pair ParitopError Report Result Settings UsageError Verdict check compare"
    assert paritop.__all__ == [*names.split(), "errors", "events", "results", "settings"]
    assert {"events", "report", "rerun", "new_inputs", "paused", "folder", "seed", "samples", "data"} <= set(
        dir(paritop.Engine)
    )


@pytest.mark.parametrize("kind", FIELDS)
def test_the_fields(kind):
    assert {field.name for field in dataclasses.fields(kind)} == set(FIELDS[kind].split())


@pytest.mark.parametrize("function", PARAMETERS)
def test_the_parameters(function):
    assert list(inspect.signature(function).parameters) == PARAMETERS[function].split()


@pytest.mark.parametrize(
    ("verdicts", "required", "status"),
    [
        ("pass skipped", (), 0),
        ("pass fail error", (), 1),
        ("pass error", (), 3),
        ("pass inconclusive", (), 3),
        ("skipped", (), 3),
        ("", (), 3),
        ("pass skipped", ("device1",), 3),
        ("pass pass", ("device1",), 0),
    ],
)
def test_exit_status(verdicts, required, status):
    made = tuple(
        paritop.Result(source="a", converted="b", device=f"device{i}", verdict=paritop.Verdict(word), message="")
        for i, word in enumerate(verdicts.split())
    )
    assert paritop.Report(results=made, required_devices=required).exit_status == status


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch, capsys):
    digits_folder(tmp_path / "models")
    (tmp_path / "saved_model").mkdir()
    shutil.copy(DIGITS, tmp_path / "net.onnx")
    shutil.copy(GOOD, tmp_path / "saved_model/net_float32.tflite")
    monkeypatch.chdir(tmp_path)
    for example in re.findall(
        r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/library.md").read_text(), re.S
    ):
        exec(example, {})
    assert capsys.readouterr().out == "net.tflite pass\nexit status 0\n"
