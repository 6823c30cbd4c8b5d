import asyncio
import os
import re
import select
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from configured import PAIR, TRUSTING, check, configure, expect, next_result, only, shifted, verdicts
from paritop import Engine
from paritop.events import Activity, ConverterOutput, Finished, Idle
from tiny import Listener, unary

PRELUDE = """
import os, shutil, signal, subprocess, sys
source, converted = sys.argv[1:3]
source = os.environ.get("SOURCE", source)
data = open(source, "rb").read()
print(converted, *sys.argv[3:], file=open(".runs", "a"), flush=True)
def copy():
    open(converted, "wb").write(data)
def rewrite():
    open(source, "ab").write(b"2\\x01x")  # One more doc_string: other bytes, the same network.
def wait():
    print("waiting")
    open(".gate").read()
"""
CONVERT = f"convert = '''{shlex.quote(sys.executable)} -S tool.py {{source}} {{converted}}'''\n"
IN_PLACE = CONVERT + "convert_env.SOURCE = '././net.onnx'\n"
"""The tool finds the original by itself."""


def tool(folder, body="copy()"):
    (folder / "tool.py").write_text(PRELUDE + body)


def runs(folder):
    return (folder / ".runs").read_text().splitlines() if (folder / ".runs").exists() else []


def save(folder, op, shape="1,4"):
    unary(folder / ".next.onnx", op, shape).replace(folder / "net.onnx")


async def settled(listener, engine):
    await next_result(listener)
    await listener.until(Idle)
    return engine.report()


@pytest.fixture
def folder(tmp_path):
    unary(tmp_path / "net.onnx")
    tool(tmp_path)
    configure(tmp_path, PAIR + CONVERT)
    return tmp_path


def test_it_runs_when_its_output_is_missing_or_stale_and_not_otherwise(folder):
    (folder / "table.txt").write_text("1")
    configure(folder, PAIR + CONVERT + "depends = ['table.txt']")
    steps = [
        (lambda: None, 1),
        (lambda: None, 1),
        (lambda: save(folder, "Tanh"), 1),
        (lambda: save(folder, "Sin"), 2),
        (lambda: (folder / "table.txt").write_text("2"), 3),
        (lambda: (folder / "out.onnx").unlink(), 4),
    ]
    for step, count in steps:
        step()
        assert (only(folder).verdict, len(runs(folder))) == ("pass", count)


@pytest.mark.parametrize(("age", "verdict", "count"), [(-60, "pass", 1), (60, "fail", 0)])
def test_with_nothing_remembered_the_times_decide(folder, age, verdict, count):
    os.utime(unary(folder / "out.onnx", "Sin"), ((folder / "net.onnx").stat().st_mtime + age,) * 2)
    assert (only(folder).verdict, len(runs(folder))) == (verdict, count)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("sys.exit('Unsupported op')", "Unsupported op"),
        ("copy(); sys.exit(255)", "exited with status 255"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "SIGTERM"),
        ("pass", "did not write out.onnx"),
        ("signal.pause()", "convert_timeout"),
    ],
)
def test_a_failure_is_an_error_and_never_the_stale_pass(folder, body, words):
    expect(only(folder), "pass")
    shifted(folder / "net.onnx")  # The stale file would still pass.
    tool(folder, body)
    for _ in range(2):
        expect(only(folder, PAIR + CONVERT + "convert_timeout = 1" * ("pause" in body)), "error", words)


def test_a_missing_program_is_an_error(folder):
    expect(only(folder, PAIR + "convert = 'no-such-converter {source}'"), "error", "no-such-converter", "started")


def test_precisions_arguments_and_environment(folder):
    tool(folder, "assert os.environ['MODE'] == converted[:4] + os.environ['PARITOP_HOME']; copy()")
    text = PAIR.replace("out", "{precision}") + CONVERT
    text += "precisions = ['fp32', 'fp16']\nconvert_args.fp16 = '--half'\nexclude = [{ precision = 'fp32' }]\n"
    report = check(folder, text + "convert_env.MODE = '{precision}$PARITOP_HOME'")
    assert verdicts(report) == {"fp32.onnx": "skipped", "fp16.onnx": "pass"}
    assert runs(folder) == ["fp32.onnx", "fp16.onnx --half"]


def test_the_environment_is_the_converters_alone(folder):
    expect(only(folder, PAIR + "convert = 'cp {source} {converted}'\nconvert_env.PYTHONHOME = 'elsewhere'"), "pass")


@pytest.mark.parametrize("name", ["my net; $(x) 'a'", "-n"])
def test_a_file_name_is_one_argument(tmp_path, name):
    unary(tmp_path / f"{name}.onnx")
    text = "[[pair]]\nsource = '*.onnx'\nconverted = '{stem} 2.onnx'\nconvert = 'cp {source} {converted}'"
    assert verdicts(check(tmp_path, text)) == {f"{name} 2.onnx": "pass"}


def test_of_two_rules_for_one_output_the_later_converts(folder):
    expect(only(folder, PAIR + "convert = 'false'\n" + PAIR + CONVERT), "pass")


def test_a_model_is_made_for_a_recording(folder):
    np.savez(folder / "data.npz", x=np.float32([[0] * 4]), y=np.float32([[0] * 4]))
    text = PAIR.replace("net.onnx", "data.npz") + "convert = 'cp net.onnx {converted}'"
    expect(only(folder, text), "pass")


@pytest.mark.parametrize(("body", "verdict"), [("copy()", "pass"), ("shutil.copy('.wrong', converted)", "fail")])
async def test_two_converters_that_rewrite_their_source_run_once_for_each_save(folder, body, verdict):
    unary(folder / ".wrong", "Exp")
    tool(folder, f"rewrite(); {body}")
    configure(folder, PAIR + IN_PLACE + PAIR.replace("out", "other") + IN_PLACE)
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        for count, op in enumerate(["Sin", "Cos"], 1):
            assert verdicts(await settled(listener, engine)) == {"out.onnx": verdict, "other.onnx": verdict}
            assert runs(folder) == ["out.onnx", "other.onnx"] * count
            if count == 1:
                save(folder, op)
    check(folder)
    assert len(runs(folder)) == 4


def test_a_converter_that_keeps_changing_its_source_does_not_loop(folder):
    for index in range(1, 9):
        shifted(folder / f".{index}", float(index))
    tool(folder, "copy(); shutil.copy(f'.{len(open(\".runs\").readlines())}', source)")
    assert (only(folder, PAIR + IN_PLACE).verdict, len(runs(folder))) == ("fail", 4)


def test_a_rewritten_source_that_cannot_run_is_converted_once(folder):
    unary(folder / "net.onnx", "acme.Magic")
    tool(folder, "rewrite(); copy()")
    assert (only(folder, PAIR + IN_PLACE).verdict, len(runs(folder))) == ("error", 1)


@pytest.mark.parametrize(
    ("first", "op", "shape"), [("copy()", "Sin", "1,4"), ("copy()", "Tanh", "1,5"), ("sys.exit(1)", "Sin", "1,4")]
)
async def test_a_save_during_a_run_is_not_lost(folder, first, op, shape):
    os.mkfifo(folder / ".gate")
    tool(folder, f"wait(); {first}")
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        assert await listener.until(ConverterOutput) == ConverterOutput("net.onnx", "waiting")
        assert engine.report().exit_status == 3
        save(folder, op, shape)
        tool(folder)
        await asyncio.to_thread((folder / ".gate").write_text, "go")
        expect(await next_result(listener), "pass")
    assert len(runs(folder)) == 2


async def test_on_demand_and_after_a_failure(folder):
    tool(folder, "copy() if os.path.exists('.licence') else sys.exit('no licence')")
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        (result,) = await listener.round()
        assert (result.verdict, result.detail) == ("error", "no licence")
        (folder / ".licence").touch()
        for count in (2, 3):
            assert engine.convert() == 1
            await listener.until(Finished)
            await listener.until(Idle)
            assert (engine.report().exit_status, len(runs(folder))) == (0, count)


@pytest.mark.parametrize("edited", ["tool.py", "steps/__init__.py", "steps/fold.py", "steps/base.py"])
@pytest.mark.parametrize("command", ["{python} tool.py", "{python} -m tool", "sh run.sh"])
def test_an_edit_to_its_own_code_reruns_it(folder, command, edited):
    python = f"{shlex.quote(sys.executable)} -SB"
    (folder / "steps").mkdir()
    files = {"steps/__init__.py": "", "steps/fold.py": "from . import base", "steps/base.py": "", "unused.py": ""}
    for name, text in (files | {"run.sh": f'{python} "$(dirname "$0")/tool.py" "$@"'}).items():
        (folder / name).write_text(text)
    tool(folder, "from steps import fold; copy()")
    configure(folder, PAIR + f"convert = '''{command.format(python=python)} {{source}} {{converted}}'''")
    for name, count in (("unused.py", 1), ("unused.py", 1), (edited, 2)):
        (folder / name).write_text((folder / name).read_text() + "\n")
        assert (only(folder).verdict, len(runs(folder))) == ("pass", count)


async def test_a_saved_script_is_noticed(folder):
    unary(folder / ".wrong", "Exp")
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        assert await settled(listener, engine)
        tool(folder, "shutil.copy('.wrong', converted)")
        expect(await next_result(listener), "fail")


def test_only_a_whole_path_stands_for_the_copy(folder):
    tool(folder, "assert sys.argv[3] == '--in=' + source != '--in=net.onnx'; copy()")
    more = "{converted} --in={source} logs/{source} {source}.log"
    expect(only(folder, PAIR + CONVERT.replace("{converted}", more)), "pass")
    assert runs(folder)[0].endswith(" logs/net.onnx net.onnx.log")


def test_a_converter_that_writes_a_script_does_not_loop(folder):
    tool(folder, "copy(); open(sys.argv[3], 'a').write('#')")
    assert (only(folder, PAIR + CONVERT.replace("{converted}", "{converted} made.py")).verdict, len(runs(folder))) == (
        "pass",
        4,
    )


@pytest.mark.parametrize("command", [CONVERT, CONVERT.replace("{source}", "net.onnx")])
async def test_a_rewrite_never_replaces_a_save(folder, command):
    os.mkfifo(folder / ".gate")
    tool(folder, "len(open('.runs').readlines()) > 1 or wait(); open(source, 'wb').write(data); rewrite(); copy()")
    configure(folder, PAIR + command)
    async with Engine(folder, TRUSTING) as engine:
        listener = Listener(engine)
        await listener.until(ConverterOutput)
        save(folder, "Sin")
        saved = (folder / "net.onnx").read_bytes()
        await asyncio.to_thread((folder / ".gate").write_text, "go")
        expect(await next_result(listener), "pass")
    assert (folder / "net.onnx").read_bytes() == saved == (folder / "out.onnx").read_bytes()
    assert not list(folder.glob(".paritop*"))


@pytest.mark.parametrize("watch", [False, True])
async def test_a_save_is_kept_from_a_converter_that_finds_the_original(folder, watch):
    os.mkfifo(folder / ".gate")
    tool(folder, "wait(); open(source, 'wb').write(data); rewrite(); copy()")
    configure(folder, PAIR + IN_PLACE)
    async with Engine(folder, TRUSTING, watch=watch) as engine:
        listener = Listener(engine)
        await listener.until(ConverterOutput)
        save(folder, "Sin")
        saved = (folder / "net.onnx").read_bytes()
        await listener.until(Activity, lambda event: event.text.startswith("net.onnx changed"))
        await asyncio.to_thread((folder / ".gate").write_text, "go")
        expect(result := await next_result(listener), "error", "overwrote it")
    assert Path(re.search(r"kept in (.*)\. Copy", result.message)[1], "net.onnx").read_bytes() == saved


@pytest.mark.parametrize("place", ["runs/3", "../elsewhere"])
def test_a_converter_reads_and_writes_beside_its_source(tmp_path, place):
    (folder := tmp_path / "models").mkdir()
    home = unary(folder / place / "net.onnx").parent
    (home / "table.txt").write_text("1")
    body = """
here = os.path.dirname(source)
assert open(here + "/table.txt").read() == "1"
shutil.rmtree(here + "/made", ignore_errors=True)
os.mkdir(here + "/made")
shutil.copy(source, here + "/made/" + os.path.basename(source))
"""
    tool(folder, body)
    text = f"[[pair]]\nsource = '{place}/net.onnx'\nconverted = '{place}/made/net.onnx'\n{CONVERT}"
    for op in ("Sin", "Cos"):
        unary(home / "net.onnx", op)
        expect(only(folder, text), "pass")
    assert sorted(path.name for path in home.iterdir()) == ["made", "net.onnx", "table.txt"]


LEAVES_A_CHILD = """
helper = subprocess.run("sleep 600 >/dev/null & echo $!", shell=True, stdout=subprocess.PIPE, text=True)
open(".pids", "w").write(f"{os.getpid()} {helper.stdout}")
"""


def assert_all_end(folder):
    for pid in map(int, (folder / ".pids").read_text().split()):
        with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(pid)) as process:
            assert select.select([process], [], [], 10)[0]


def test_what_a_converter_leaves_running_ends_with_it(folder):
    tool(folder, LEAVES_A_CHILD + "copy()")
    expect(only(folder), "pass")
    assert_all_end(folder)


async def test_closing_ends_a_converter(folder):
    tool(folder, LEAVES_A_CHILD + "print('started'); signal.pause()")
    async with Engine(folder, TRUSTING) as engine:
        await Listener(engine).until(ConverterOutput)
    assert_all_end(folder)


def test_sigkill_ends_a_converter_and_its_output_is_not_trusted(folder):
    os.mkfifo(folder / ".gate")
    tool(folder, LEAVES_A_CHILD + "copy(); open('.gate', 'w').close(); signal.pause()")
    code = "import paritop; paritop.check('.', paritop.Settings(devices=(), allow_commands=True))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=folder) as process:
        try:
            (folder / ".gate").read_text()
        finally:
            process.kill()
    assert_all_end(folder)
    tool(folder)
    assert (only(folder).verdict, len(runs(folder))) == ("pass", 2)
    assert not list(folder.glob(".paritop*"))
