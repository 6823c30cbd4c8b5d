"""The commands that run once, as scripts see them."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from paritop_tui.demo import SAMPLES
from paritop_tui.formatting.formats import formats_text


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_check_prints_a_table_and_fails(paritop, models):
    models.source(), models.faithful(), models.faulty(), models.junk(), models.quantized()
    run = paritop("check", models.folder, "--no-devices")
    assert (run.returncode, run.stderr) == (1, "")
    assert re.search(r"^  pass +[\d.]+ dB +[\d.]+ ms +fp32 +host +net_good.tflite$", run.stdout, re.M)
    assert re.search(r"^  pass .* int8 .*net_int8.onnx$", run.stdout, re.M)
    assert re.search(r"^  fail .*net_wrong.tflite\n +The padding is on the wrong side", run.stdout, re.M)
    assert re.search(r"^  error .*net_junk.tflite\n +\S", run.stdout, re.M)
    assert run.stdout.endswith("FAILED: 1 fail, 1 error, 2 pass\n")


def test_check_json_is_strict_and_alone_on_stdout(paritop, models):
    models.source(), models.source("net_copy.onnx"), models.faithful()
    run = paritop("--no-devices", "check", "--samples", "3", models.folder, "--seed", "5", "--json")
    report = strict(run.stdout)
    assert (run.returncode, report["schema"]) == (0, 1)
    exact, _ = results = sorted(report["results"], key=lambda result: result["converted"])
    assert [(r["verdict"], r["device"], r["samples"], r["seed"]) for r in results] == [("pass", "host", 3, 5)] * 2
    assert exact["outputs"][0]["metrics"]["snr_db"] is None


def test_check_takes_one_pair(paritop, models):
    run = paritop("check", models.source("a.onnx"), "--no-devices", models.faithful("elsewhere/b.tflite"))
    assert run.returncode == 0
    assert run.stdout.endswith("PASSED: 1 pass\n")


RESIZED = SAMPLES / "segmenter/segmenter.onnx", SAMPLES / "segmenter/saved_model/segmenter_align_corners.tflite"


def test_check_names_the_operator_at_fault_and_shows_pins(paritop):
    run = paritop("check", *RESIZED, "--no-devices", "--layer", "enc2_relu", "--layer", "enc2_rleu")
    assert run.returncode == 1
    expected = r"\.tflite\n +\w.*align_corners\n +fix +\w.*\n +at fault +up/Resize \(Resize\)\n.*\n +evidence .* dB"
    assert re.search(expected, run.stdout)
    assert re.search(r"pinned +enc2_relu \(Conv\): 1\d\d\.\d dB", run.stdout)
    assert "no layer enc2_rleu" in run.stdout


def test_extract_writes_a_case_that_check_reads(paritop, models):
    run = paritop("extract", *RESIZED, cwd=models.folder)
    assert run.returncode == 0
    assert "up/Resize (Resize)" in run.stdout
    assert run.stdout.endswith("  case/model.onnx\n  case/test_data_set_0\n")
    assert paritop("check", models.folder / "case", "--no-devices").returncode == 0
    run = paritop("extract", models.source(), models.faithful(), "--out", models.folder / "none")
    assert (run.returncode, (models.folder / "none").exists()) == (3, False)


def test_nothing_proved_is_status_3(paritop, models):
    run = paritop("check", models.folder, "--no-devices")
    assert (run.returncode, run.stdout) == (3, "UNPROVEN: no models found\n")
    models.source()
    run = paritop("check", models.folder, "--no-devices")
    assert run.returncode == 3
    assert re.search(r"Unpaired.*\n  net.onnx: \w", run.stdout)


def test_a_named_device_that_ran_nothing_is_status_3(paritop, models):
    models.source(), models.faithful()
    run = paritop("check", models.folder, "--device", "nowhere")
    assert run.returncode == 3
    assert "Nothing ran on nowhere" in run.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_hostile_names_stay_text_in_any_encoding(paritop, models):
    models.source("[red]x[/]/net.onnx")
    models.faithful(os.fsdecode(b"[red]x[/]/net_\xff\x1b[2J\n:smile:") + "模.tflite")
    run = paritop("check", models.folder, "--no-devices", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert run.returncode == 0
    assert r"[red]x[/]/net_\xff\x1b[2J\n:smile:\u6a21.tflite" in run.stdout


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("", "paritop check DIR"),
        ("demo", "needs a terminal"),
        ("chekc .", "did you mean `paritop check`"),
        ("verify .", "the commands are demo, check"),
        ("net.onnx", "paritop check SOURCE CONVERTED"),
        ("missing", "missing"),
        ("--sample 3", "--sample"),
        ("check", "required"),
        ("check net.onnx", "SOURCE CONVERTED"),
        ("check net.onnx missing.tflite", "missing.tflite"),
        ("check . --samples 0", "samples must be"),
        ("check . --timeout nan", "timeout must be"),
        ("check . --device a --no-devices", "contradict"),
        ("check . --accelerator tpu", "gpu-fp16"),
        ("check . --accelerator nnapi --no-devices", "--no-devices"),
        ("check . --layer=", "the name is empty"),
        ("extract net.onnx net.onnx --out configured", "exists already"),
        ("check configured", "paritop.toml"),
        ("watch .", "--jsonl"),
        ("init configured", "exists already"),
        ("init missing", "not a folder"),
        ("approve configured", "paritop.toml, line 1"),
        ("record missing.onnx", "does not exist"),
        ("record net.onnx --target hots", "Did you mean host?"),
        ("record net.onnx --device host", "needs a serial"),
        ("record net.onnx --target host --device a", "not allowed with"),
        ("devices prepare", "linux-aarch64"),
        ("devices prepare --abi z80", "z80"),
        ("devices --abi z80", "prepare"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(paritop, models, line, hint):
    models.source()
    (models.folder / "configured").mkdir()
    (models.folder / "configured/paritop.toml").write_text("samples = [")
    run = paritop(*line.split(), cwd=models.folder)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert hint in run.stderr


def test_the_table_names_targets_and_intended_skips(paritop, models):
    models.source()
    models.configure('[[target]]\nname = "one"\nthreads = 1\n[[pair]]\nsource = "net.onnx"\nconverted = "net.onnx"')
    run = paritop("check", models.folder, "--no-devices")
    assert run.returncode == 0
    assert re.search(r"^  skipped +reference +host +net.onnx\n  pass .* one +net.onnx$", run.stdout, re.M)


def test_init_writes_a_configuration_that_check_accepts(paritop, models):
    models.source(), models.faithful()
    run = paritop("init", cwd=models.folder)
    assert (run.returncode, run.stdout) == (0, "Wrote paritop.toml\n")
    assert "net_good.tflite" in (models.folder / "paritop.toml").read_text()
    assert paritop("check", models.folder, "--no-devices").stdout.endswith("PASSED: 1 pass\n")


def test_a_recording_becomes_the_reference(paritop, models):
    model = models.faithful("net.tflite")
    run = paritop("record", "net.tflite", "--samples", "2", cwd=models.folder)
    assert (run.returncode, run.stdout) == (0, "Recorded 2 samples on host:\n  test_data_set_0\n  test_data_set_1\n")
    assert paritop("record", model).returncode == 2
    assert paritop("check", models.folder, "--no-devices").returncode == 0
    models.faulty("net.tflite")
    assert paritop("check", models.folder, "--no-devices").returncode == 1


def test_record_takes_a_target_a_seed_and_a_folder(paritop, models, tmp_path):
    model = models.source()
    models.configure('[[target]]\nname = "one"\nthreads = 1')
    for seed in "12":
        run = paritop("record", model, "--target", "one", "--samples", "1", "--seed", seed, "--out", tmp_path / seed)
        assert run.stdout == f"Recorded 1 sample on one:\n  {tmp_path / seed / 'test_data_set_0'}\n"
    assert len({(tmp_path / seed / "test_data_set_0/input_0.pb").read_bytes() for seed in "12"}) == 2
    run = paritop("record", model, "--device", "nowhere")
    assert (run.returncode, run.stdout) == (3, "")
    assert "Nothing was recorded" in run.stderr
    assert not list(models.folder.glob("test_data_set_*"))


def test_approve_needs_a_terminal_or_yes_and_runs_nothing(paritop, models):
    models.converter("\u202e" + "long" * 40)
    run = paritop("approve", models.folder)
    assert run.returncode == 2
    assert rf"convert.py \u202e{'long' * 40}`" in run.stdout
    assert "--yes" in run.stderr
    assert paritop("check", models.folder, "--no-devices").returncode == 3
    assert paritop("approve", "--yes", cwd=models.folder).returncode == 0
    assert paritop("approve", models.folder).stdout == "Nothing needs approval.\n"
    assert models.conversions == 0
    assert paritop("check", models.folder, "--no-devices").returncode == 0
    assert models.conversions == 1


def test_no_device_is_a_normal_state(paritop):
    run = paritop("devices")
    assert run.returncode == 0
    assert run.stdout.startswith("No devices")
    found = strict(paritop("devices", "--json").stdout)
    assert found["devices"] == []
    assert found["hint"] in run.stdout


def test_version(paritop):
    assert paritop("--version").stdout == f"paritop {version('paritop')}\n"


def python(script, *args):
    return subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True, timeout=60)


def test_an_internal_error_is_neither_a_pass_nor_a_fail(models):
    script = "import sys, paritop, paritop_tui.cli; paritop.Engine.report = None; sys.exit(paritop_tui.cli.main())"
    run = python(script, "check", models.folder, "--no-devices")
    assert run.returncode == 70
    assert "TypeError" in run.stderr


LIST_MODULES = "import atexit, sys; atexit.register(lambda: print('', *sys.modules, file=sys.stderr))\n"
MAIN = LIST_MODULES + "import paritop_tui.cli; sys.exit(paritop_tui.cli.main())"
RUNTIMES = {"onnx", "onnxruntime", "ai_edge_litert", "tensorflow"}


def test_help_imports_nothing_slow():
    run = python(MAIN, "--help")
    assert "paritop demo" in run.stdout
    assert {"paritop_tui", "paritop", "numpy", "rich", "textual", "asyncio"} & set(run.stderr.split()) == {
        "paritop_tui"
    }


def test_help_lists_the_formats_that_are_described(paritop):
    assert formats_text() in paritop("--help").stdout


def test_check_imports_neither_textual_nor_a_runtime(models):
    models.source(), models.faithful()
    run = python(MAIN, "check", models.folder, "--no-devices")
    assert run.returncode == 0
    assert {"paritop", "textual", *RUNTIMES} & set(run.stderr.split()) == {"paritop"}


def test_a_mistyped_target_is_named(paritop, models):
    models.source(), models.faithful()
    run = paritop("check", models.folder, "--no-devices", "--target", "typo", "--only", "net_good.tflite")
    assert run.returncode == 3 and "there is no such target" in run.stdout


def test_a_deleted_working_folder_is_named(command, models, tmp_path):
    (tmp_path / "gone").mkdir()
    script = ["sh", "-c", 'rmdir "$PWD" && exec "$@"', "sh", *command, "check", models.source(), models.faithful()]
    run = subprocess.run(script, cwd=tmp_path / "gone", capture_output=True, text=True)
    assert run.returncode == 2 and "the current folder has been deleted" in run.stderr
