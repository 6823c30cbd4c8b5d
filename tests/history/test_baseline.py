"""The baseline file, and `check` against it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

import paritop
from paritop import Report, UsageError, Verdict
from paritop.history import baseline
from paritop.results import DataUsed
from tiny import write

FIXTURE = Path(__file__).with_name("baseline-1.json")
GRAPH = "(float[1,64] x) => (float[1,64] y, float[1,64] z) { y = Mul(x, a)\n z = Mul(x, b) }"


def convert(folder, a=1.001, b=1.01):
    """60 dB and 40 dB by default."""
    write(folder / "net.onnx", GRAPH, a=1.0, b=1.0)
    write(folder / "net_é.onnx", GRAPH, a=a, b=b)
    (folder / "paritop.toml").write_text('tolerance = { rule = "default", db = 20 }')
    return folder


def check(folder, *args):
    command = [sys.executable, "-m", "paritop_tui", "check", ".", "--no-devices", *args]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PARITOP_HOME", str(tmp_path_factory.mktemp("home")))
        return paritop.check(convert(tmp_path_factory.mktemp("models")), paritop.Settings(devices=())).results[0]


def test_format_1_is_read_whole_and_written_as_format_3(result, tmp_path):
    report = Report(results=(replace(result, target="off", verdict=Verdict.SKIPPED), result))
    assert baseline.compare_with_baseline(report, baseline.load(FIXTURE)).differences == ()
    baseline.save(report, tmp_path / "new/baseline.json")
    assert (tmp_path / "new/baseline.json").read_bytes() == FIXTURE.read_bytes().replace(b'line": 1', b'line": 3')


@pytest.mark.parametrize("version", range(2, baseline.VERSION + 1))
def test_the_formats_with_a_task_are_read_whole(version):
    (entry,) = baseline.load(stored := FIXTURE.with_name(f"baseline-{version}.json")).values()
    assert [msgspec.to_builtins(entry)] == json.loads(stored.read_bytes())["results"]


def test_figures_from_data_without_a_task_are_not_held_against_other_inputs(result, tmp_path):
    on_data = replace(result, data=DataUsed(name="set.npz", kind="arrays", available=8, preprocessing=""))
    baseline.save(Report(results=(on_data,)), tmp_path / "b.json")
    runs = (Report(results=(each,)) for each in (on_data, result))
    assert [baseline.compare_with_baseline(run, baseline.load(tmp_path / "b.json")).exit_status for run in runs] == [
        0,
        3,
    ]


def test_figures_from_generated_inputs_are_not_held_against_data(result, tmp_path):
    """Format 1 does not say which they are."""
    on_data = replace(result, data=DataUsed(name="set.npz", kind="arrays", available=8, preprocessing=""))
    baseline.save(Report(results=(result,)), tmp_path / "b.json")
    stored = (baseline.load(each) for each in (tmp_path / "b.json", FIXTURE))
    assert [baseline.compare_with_baseline(Report(results=(on_data,)), each).exit_status for each in stored] == [3, 0]


def test_check_fails_on_a_regression_within_the_tolerance(tmp_path):
    assert check(convert(tmp_path), "--save-baseline", "b.json").returncode == 0
    saved = (tmp_path / "b.json").read_bytes()
    run = check(convert(tmp_path, a=1.002, b=1.005), "--baseline", "b.json", "--save-baseline", "b.json")
    assert run.returncode == 1
    assert "regression  net_é.onnx on host: y was 59.9 dB, and is now 53.9 dB" in run.stdout
    assert run.stdout.endswith("FAILED: 1 regression, 1 pass\n")
    assert (tmp_path / "b.json").read_bytes() == saved and "was not saved" in run.stderr


def test_a_lost_cell_fails_unless_the_run_was_narrowed(tmp_path):
    (convert(tmp_path) / "net_é.onnx").rename(tmp_path / "net_b.onnx")
    for flags, status, kind in ([], 1, "missing"), (["--only", "*_b.onnx"], 0, "left_out"):
        run = check(tmp_path, "--baseline", FIXTURE, "--json", *flags)
        report = json.loads(run.stdout)
        assert run.returncode == report["exit_status"] == status
        assert [each["kind"] for each in report["baseline"]] == ["new", kind]
    run = check(tmp_path, "--only", "*_b.onnx", "--only", "typo")
    assert run.returncode == 2 and "--only typo matches no conversion" in run.stderr


def moved(result, snr_db):
    first = replace(result.outputs[0], metrics=replace(result.outputs[0].metrics, snr_db=snr_db))
    return replace(result, outputs=(first, *result.outputs[1:]))


@pytest.mark.parametrize(
    ("change", "kinds", "status"),
    [
        (lambda r: moved(r, 59.5), [], 0),
        (lambda r: moved(r, 59.3), ["worse"], 1),
        (lambda r: moved(r, float("-inf")), ["worse"], 1),
        (lambda r: moved(r, float("inf")), ["better"], 0),
        (lambda r: moved(r, None), ["missing"], 1),
        (lambda r: replace(r, outputs=r.outputs[1:]), ["missing"], 1),
        (lambda r: replace(r, outputs=(*r.outputs, r.outputs[0])), ["new"], 0),
        (lambda r: replace(r, verdict=Verdict.ERROR, outputs=()), ["worse"], 1),
        (lambda r: replace(r, verdict=Verdict.INCONCLUSIVE), ["worse"], 1),
        (lambda r: replace(r, verdict=Verdict.SKIPPED), ["missing"], 1),
        (lambda r: replace(r, samples=2), ["other_inputs"], 3),
    ],
)
def test_differences_from_the_baseline(result, change, kinds, status):
    compared = baseline.compare_with_baseline(Report(results=(change(result),)), baseline.load(FIXTURE))
    assert ([each.kind for each in compared.differences], compared.exit_status) == (kinds, status)


def test_a_known_failure_still_fails_and_any_name_survives(result, tmp_path):
    report = Report(results=(replace(moved(result, float("-inf")), converted='\udcff\n"', verdict=Verdict.FAIL),))
    baseline.save(report, tmp_path / "b.json")
    compared = baseline.compare_with_baseline(report, baseline.load(tmp_path / "b.json"))
    assert (compared.differences, compared.exit_status) == ((), 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same(tmp_path, encoding):
    (tmp_path / "b.json").write_text(FIXTURE.read_text("utf-8"), encoding, newline="\r\n")
    assert baseline.load(tmp_path / "b.json") == baseline.load(FIXTURE)
    baseline.require_replaceable(tmp_path / "b.json")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('baseline": 1', 'baseline": 4, "more": 0', "format 4.*Upgrade"),
        ('"results"', '<<<<<<< HEAD\n"results"', "line 3"),
        ("59.9", "NaN", "snr_db"),
        ('"z"', '"y"', "y twice"),
        ('"snr_db"', '"snr"', "unknown field"),
        ('"pass"', '"fine"', "verdict"),
        ("{", "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:12],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, old, new, cause):
    (tmp_path / "b.json").write_text(FIXTURE.read_text("utf-8").replace(old, new), "utf-8")
    with pytest.raises(UsageError, match=rf"b\.json.*{cause}"):
        baseline.load(tmp_path / "b.json")


@pytest.mark.parametrize("content", ['{"paritop_baseline": 4}', "my notes"])
def test_saving_leaves_a_newer_or_foreign_file_alone(tmp_path, content):
    (tmp_path / "b.json").write_text(content)
    assert check(convert(tmp_path), "--save-baseline", "b.json").returncode == 2
    assert (tmp_path / "b.json").read_text() == content


def test_a_run_on_other_inputs_does_not_replace_it(tmp_path):
    check(convert(tmp_path), "--save-baseline", "b.json")
    saved = (tmp_path / "b.json").read_bytes()
    run = check(tmp_path, "--baseline", "b.json", "--save-baseline", "b.json", "--samples", "2")
    assert (run.returncode, (tmp_path / "b.json").read_bytes()) == (3, saved) and "was not saved" in run.stderr
    assert check(tmp_path, "--save-baseline", "/").returncode == 2
