"""The commands that stay, in real processes: `watch` on a pipe and the dashboard on a terminal."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

pty = pytest.importorskip("pty")
pytestmark = pytest.mark.timeout(90)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start_process(*args, **options):
            process = stack.enter_context(subprocess.Popen(args, **options))
            stack.callback(process.kill)
            return process

        yield start_process


@pytest.fixture
def watch(start, command, models):
    models.source(), models.faithful("net.tflite")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return start(*command, "watch", models.folder, "--jsonl", "--no-devices", **pipes)


def until_idle(process):
    """The events up to the idle that follows a result."""
    events = []
    while not (events and events[-1] == {"event": "idle"} and any(e["event"] == "result" for e in events)):
        events.append(json.loads(process.stdout.readline(), parse_constant=pytest.fail))
    return events


def ends_cleanly(process, stop):
    """Stop the process, check that its children go with it, and give its exit status."""
    children = psutil.Process(process.pid).children(recursive=True)
    assert children
    stop()
    status = process.wait(8)
    assert not psutil.wait_procs(children, timeout=5)[1]
    return status


def test_watch_reports_each_save(watch, models):
    events = until_idle(watch)
    planned = [event for event in events if event["event"] == "planned"]
    assert planned[-1]["pairs"] == [{"source": "net.onnx", "converted": "net.tflite"}]
    assert [event["verdict"] for event in events if event["event"] == "result"] == ["pass"]
    assert events[-2] == {"event": "status", "exit_status": 0, "gaps": []}
    models.faulty("net.tflite")
    events = until_idle(watch)
    assert events[-2]["exit_status"] == 1
    assert [event["verdict"] for event in events if event["event"] == "result"] == ["fail"]
    assert any(event["event"] == "log" and "net.tflite" in event["text"] for event in events)
    streamed = [event for event in events if event["event"] == "pending" and event["outputs"]]
    assert streamed[0]["outputs"][0]["metrics"]["max_abs"] > 0
    assert "verdict" not in json.dumps(streamed)


def until(process, kind):
    """The events up to the next of a kind."""
    events = [json.loads(process.stdout.readline())]
    while events[-1]["event"] != kind:
        events.append(json.loads(process.stdout.readline()))
    return events


def test_watch_reports_the_layers_of_a_failure(watch, models):
    until_idle(watch)
    models.faulty("net.tflite")
    result, layers = (event for event in until_idle(watch) if "verdict" in event)
    assert (result["event"], result["inspecting"], result["verdict"]) == ("result", True, "fail")
    assert (layers["event"], layers["verdict"]) == ("layers", "fail")
    assert layers["first_divergence"]["node"] == "down_conv/Conv"
    assert [layer["source"] for layer in layers["layers"] if layer["at_fault"]] == ["down_relu"]


def test_a_save_of_the_same_bytes_is_no_result(watch, models):
    first = next(event for event in until_idle(watch) if event["event"] == "result")
    models.faithful("net.tflite")
    events = until(watch, "unchanged") + until(watch, "idle")
    assert [event for event in events if "verdict" in event] == [first | {"event": "unchanged"}]


def test_watch_reports_a_mistake_in_the_configuration_and_its_repair(watch, models):
    until_idle(watch)
    models.configure("\nsampels = 2")
    assert "line 2: sampels" in until(watch, "planned")[-1]["config_problem"]
    models.configure('[[target]]\nname = "one"\nthreads = 1')
    assert until(watch, "planned")[-1]["config_problem"] == ""
    named = {(e["event"], e["device"]) for e in until_idle(watch) if e.get("target") == "one"}
    assert named == {("pending", "host"), ("result", "host")}


def test_watch_reports_what_is_unapproved_and_what_a_converter_prints(start, command, models):
    models.converter()
    line = *command, "watch", models.folder, "--jsonl", "--no-devices"
    (text,) = until(start(*line, stdout=subprocess.PIPE), "unapproved")[-1]["texts"]
    assert text.endswith("convert.py`")
    events = until_idle(start(*line, "--allow-commands", stdout=subprocess.PIPE))
    assert {"event": "converter", "source": "net.onnx", "line": "all written"} in events
    assert any(event.get("stage") == "converting" for event in events)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_ends_watch_cleanly(watch, name):
    until_idle(watch)
    number = getattr(signal, name)
    assert ends_cleanly(watch, lambda: watch.send_signal(number)) == 128 + number
    assert watch.stderr.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is noticed at the next line")
def test_a_closed_pipe_ends_an_idle_watch(watch):
    until_idle(watch)
    assert ends_cleanly(watch, watch.stdout.close) == 141
    assert watch.stderr.read() == b""


class Terminal:
    def __init__(self, start, args, scratch):
        self.fd, inner = pty.openpty()
        self.seen = b""
        environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": "100", "LINES": "30", "TMPDIR": str(scratch)}
        self.process = start(*args, stdin=inner, stdout=inner, stderr=inner, env=environment)
        os.close(inner)

    def read_until(self, text):
        while text not in self.seen:
            self.seen += os.read(self.fd, 65536)

    def read_rest(self):
        with suppress(OSError):
            while data := os.read(self.fd, 65536):
                self.seen += data
        os.close(self.fd)


def test_the_dashboard_process_loads_no_runtime(start, models, tmp_path):
    models.source(), models.faithful()
    script = "import sys, paritop_tui.cli; status = paritop_tui.cli.main(); print('', *sys.modules); sys.exit(status)"
    terminal = Terminal(start, [sys.executable, "-c", script, models.folder, "--no-devices"], tmp_path)
    terminal.read_until(b"ALL PASS")
    assert ends_cleanly(terminal.process, lambda: (os.write(terminal.fd, b"q"), terminal.read_rest())) == 0
    modules = set(terminal.seen.decode().rpartition("\x1b[?1049l")[2].split())
    assert {"textual", "onnx", "onnxruntime", "ai_edge_litert", "tensorflow"} & modules == {"textual"}


@pytest.mark.parametrize(("ending", "status"), [("ctrl+c", 0), ("SIGTERM", 143), ("hang-up", 129)])
def test_the_demo_leaves_nothing_behind(start, command, tmp_path, ending, status):
    terminal = Terminal(start, [*command, "demo", "--no-devices"], tmp_path)
    terminal.read_until("✓ pass".encode())
    assert list(tmp_path.glob("paritop-demo-*/digits/digits.onnx"))

    def stop():
        if ending == "hang-up":
            os.close(terminal.fd)
            terminal.process.send_signal(signal.SIGHUP)
            return
        os.write(terminal.fd, b"\x03") if ending == "ctrl+c" else terminal.process.terminate()
        terminal.read_rest()
        assert b"\x1b[?1049l" in terminal.seen
        assert b"Traceback" not in terminal.seen

    assert ends_cleanly(terminal.process, stop) == status
    assert not list(tmp_path.glob("paritop-demo-*"))


def test_a_crash_of_the_engine_ends_the_dashboard_with_status_70(start, models, tmp_path):
    script = (
        "import sys, paritop.engine, paritop_tui.cli; paritop.Engine.events = None; sys.exit(paritop_tui.cli.main())"
    )
    terminal = Terminal(start, [sys.executable, "-c", script, models.folder, "--no-devices"], tmp_path)
    terminal.read_rest()
    assert terminal.process.wait() == 70
    assert b"TypeError" in terminal.seen


def test_check_shows_a_converters_output_as_progress(start, command, models, tmp_path):
    models.converter()
    (models.folder / "hold").touch()
    terminal = Terminal(start, [*command, "check", models.folder, "--no-devices", "--allow-commands"], tmp_path)
    terminal.read_until(b"converting net.onnx: [red]reading[/] the graph")
    (models.folder / "hold").unlink()
    terminal.read_rest()
    assert terminal.process.wait() == 0


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1), (b"\x04", 1), (None, 130)])
def test_approve_asks_on_a_terminal(start, command, paritop, models, tmp_path, answer, status):
    models.converter()
    terminal = Terminal(start, [*command, "approve", models.folder], tmp_path)
    terminal.read_until(b"[y/N]")
    assert b"convert.py`" in terminal.seen
    os.write(terminal.fd, answer) if answer else terminal.process.send_signal(signal.SIGINT)
    assert terminal.process.wait(8) == status
    terminal.read_rest()
    assert b"Traceback" not in terminal.seen
    assert paritop("approve", models.folder).returncode == (2 if status else 0)
    assert models.conversions == 0


def test_check_shows_progress_on_a_terminal(start, command, models, tmp_path):
    models.source(), models.faithful()
    terminal = Terminal(start, [*command, "check", models.folder, "--no-devices"], tmp_path)
    terminal.read_rest()
    assert terminal.process.wait() == 0
    assert terminal.seen.index(b"checked") < terminal.seen.index(b"PASSED")
