"""A program of the user's own, on a real adb device."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

import paritop
from configured import configure, expect, noise
from paritop.errors import ModelError, RefusedError, RunnerLostError, UnavailableError
from paritop.events import Finished
from targets.adb.lab.lab import wait_until
from targets.adb.support import monitoring, run_on
from targets.vendors.support import (
    TRUSTING,
    columns,
    described,
    example,
    leftovers,
    processes,
    require,
    results,
    run,
    script,
    spec,
)
from tiny import Listener, unary, write

RUNNER = """
[[runner]]
name = "own"
models = ["*.onnx"]
push = ["tool"]
command = "tool {model} {inputs} {outputs}"
"""
SHARED = RUNNER + 'output = { file = "/data/local/tmp/result" }\n'
ITSELF = '[[pair]]\nsource = "net.onnx"\nconverted = "net.onnx"\n'
X = noise(1, 4)
HANG = 'echo thinking; cat "$2" >"$3"; trap "" TERM HUP; sleep 777 & sleep 777'


@pytest.fixture
def model(tmp_path):
    return described(tmp_path, [spec("x", (1, 4))], [spec("y", (1, 4))])


@pytest.fixture(params=["dash", "mksh"])
async def either(request, lab):
    """A Linux board, or Android's shell and utilities."""
    programs = {}
    if request.param == "mksh":
        require("mksh", "mksh", "-c", ":")
        require("toybox", "toybox", "true")
        used = ["cat", "cut", "flock", "head", "mkdir", "mv", "rm", "setsid", "tail", "touch", "wc"]
        programs = {"sh": 'exec mksh "$@"'} | {name: f'exec toybox {name} "$@"' for name in used}
    device = lab.attach(programs=programs)
    async with monitoring() as monitor:
        yield device, monitor.targets[device.serial]


async def hanging(lab, target, folder, model, timeout=60):
    script(folder / "tool", HANG)
    task = asyncio.create_task(run(target, folder, SHARED, model, timeout, x=X))
    await asyncio.to_thread(wait_until, lambda: len(processes(lab, "sleep", "777")) == 2, "the program to start")
    return task


async def tidied(lab, device):
    def is_tidy():
        return not processes(lab, "sleep", "777") and not list(device.storage.glob("runs/*"))

    await asyncio.to_thread(wait_until, is_tidy, "the program and its folder to go")


def test_the_documented_command_is_judged_and_pushed_once(device, tmp_path):
    unary(tmp_path / "net.onnx", "Identity")
    unary(tmp_path / "net_copy.onnx", "Identity")
    unary(tmp_path / "other.onnx", "Neg")
    unary(tmp_path / "other_copy.onnx", "Neg")
    script(tmp_path / "build/infer", 'ls "$2" "${LD_LIBRARY_PATH%%:*}/libnpu.so" && cp "$4" "$6"')
    (tmp_path / "build/libnpu.so").write_text("library")
    text = "devices.keep_models = true\n" + example("npu")
    found = results(tmp_path, device, text)
    expect(found["net_copy.onnx"], "pass")
    expect(found["other_copy.onnx"], "fail")
    assert (found["net_copy.onnx"].runtime, found["net_copy.onnx"].device) == ("infer", device.serial)
    pushed = device.files()
    results(tmp_path, device, text)
    assert pushed and device.files() == pushed and not leftovers(device)
    results(tmp_path, device, example("npu"))
    assert not device.files()


def test_a_nan_fails_and_so_does_a_crash_at_the_second_size(device, tmp_path):
    unary(tmp_path / "net.onnx", "Identity", "n,4")
    text = ITSELF + RUNNER + 'input = { encoding = "text" }\noutput = { encoding = "text" }'
    for body, verdict, word in (
        ('cp "$2" "$3"', "pass", ""),
        ('sed "2s/.*/-nan/" "$2" >"$3"', "fail", "NaN"),
        ('cat "$2" "$2" >"$3"', "error", "has 8 values, but 1x4 takes 4"),
        ('cp "$2" "$3"; [ $(wc -l <"$2") = 4 ]', "error", "tool exited with status 1"),
    ):
        script(tmp_path / "tool", body)
        expect(results(tmp_path, device, text)["net.onnx"], verdict, word)


def test_the_documented_compiler_runs_on_a_copy_and_its_quantization_is_applied(device, tmp_path):
    write(tmp_path / "net.onnx", "(float[1,2,3,3] image) => (float[1,2,3,3] scores) { scores = Identity(image) }")
    script(tmp_path / "tools/compile", 'cp "$1" "$3"; echo spoilt >"$1"')
    script(tmp_path / "sdk/run_graph", 'case $1 in *.npu) od -An -v -tu1 "$2" >out/scores.txt;; esac')
    (tmp_path / "calibration.txt").touch()
    result = results(tmp_path, device, example("int8"))["net.onnx"]
    expect(result, "pass")
    assert (result.precision, result.outputs[0].tolerance.limit) == ("int8", 18)
    script(tmp_path / "tools/compile", "exit 0")
    expect(results(tmp_path, device, example("int8"))["net.onnx"], "error", "status 0 but wrote no model")
    script(tmp_path / "tools/compile", "echo no such operator >&2; exit 3")
    expect(results(tmp_path, device, example("int8"))["net.onnx"], "error", "status 3: no such operator")


async def test_nothing_runs_before_approval_and_a_rebuilt_program_runs_again(device, tmp_path):
    unary(tmp_path / "net.onnx", "Identity")
    script(tmp_path / "tool", 'cp "$2" "$3"')
    configure(tmp_path, f'exclude = [{{ target = "{device.serial}" }}]\n{ITSELF}{RUNNER}')

    async def verdict(listener):
        return (await listener.until(Finished, lambda event: event.result.target.endswith("/own"))).result

    async with paritop.Engine(tmp_path) as engine:
        refusal = await verdict(Listener(engine))
    expect(refusal, "error", "`tool {model} {inputs} {outputs}` on each device, after pushing `tool`")
    assert not device.files()
    async with paritop.Engine(tmp_path, TRUSTING) as engine:
        listener = Listener(engine)
        expect(await verdict(listener), "pass")
        script(tmp_path / ".next", 'printf 0123456789abcdef >"$3"')
        (tmp_path / ".next").replace(tmp_path / "tool")
        expect(await verdict(listener), "fail")


async def test_no_failed_run_returns_tensors(either, tmp_path, model):
    device, target = either
    for text, body, words in (
        (RUNNER, 'cp "$2" "$3"; echo "no NPU." >&2; exit 3', "tool exited with status 3: no NPU. Check"),
        (RUNNER, "echo Fatal: no GPU; echo Bye; exit 255", "status 255: Fatal: no GPU. Check"),
        (RUNNER, 'cp "$2" "$3"; kill -s SEGV $$', r"tool crashed \(SIGSEGV\)"),
        (RUNNER, 'cp "$2" "$3"; kill 0', r"tool crashed \(SIGTERM\)"),
        (RUNNER, "echo 0", "status 0 but wrote no output_0.bin"),
        (RUNNER, 'mkdir "$3"', "wrote no output_0.bin"),
        (RUNNER, 'head -c 12 "$2" >"$3"', "has 12 bytes, but 1x4 of float32 takes 16"),
        (RUNNER, 'cat "$2" "$2" >"$3"', "has 32 bytes"),
        (RUNNER, 'truncate -s 1G "$3"', "past the limit of 256 MB"),
        (RUNNER.replace('"tool {', '"absent {'), "", "absent exited with status 127.*`push`"),
        (SHARED, "exit 0", "wrote no /data/local/tmp/result"),
    ):
        (device.storage.parent / "result").write_bytes(X.tobytes())
        script(tmp_path / "tool", body)
        with pytest.raises(RunnerLostError, match=words) as raised:
            await run(target, tmp_path, text, model, x=X)
        assert not isinstance(raised.value, RefusedError) and not list(device.storage.glob("runs/*"))
    (device.storage.parent / "result").mkdir()
    with pytest.raises(RunnerLostError, match="cannot be removed"):
        await run(target, tmp_path, SHARED, model, x=X)


async def test_the_program_ends_with_its_time_its_check_and_its_connection(either, lab, tmp_path, model):
    device, target = either
    script(tmp_path / "tool", HANG)
    with pytest.raises(RunnerLostError, match=r"stopped after 0\.5 s: thinking"):
        await run(target, tmp_path, SHARED + "timeout = 0.5", model, x=X)
    await tidied(lab, device)
    script(tmp_path / "tool", 'sleep 777 & cp "$2" "$3"')
    assert np.array_equal((await run(target, tmp_path, SHARED, model, x=X))["y"], X) and not leftovers(device)
    await tidied(lab, device)
    (await hanging(lab, target, tmp_path, model)).cancel()
    await tidied(lab, device)
    task = await hanging(lab, target, tmp_path, model)
    device.drop()
    with pytest.raises(RunnerLostError, match="disconnected"):
        await task
    await tidied(lab, device)


async def test_a_run_is_private_and_the_next_paritop_removes_what_a_power_cut_left(either, lab, tmp_path, model):
    device, target = either
    script(tmp_path / "tool", 'cp "$2" "$3"; cat "$2" >scratch; sleep 777')
    task = asyncio.create_task(run(target, tmp_path, SHARED, model, x=X))
    await asyncio.to_thread(wait_until, lambda: processes(lab, "sleep", "777"), "the program to start")
    device.cut_power()
    with pytest.raises(RunnerLostError, match="disconnected"):
        await task
    assert len(leftovers(device)) == 2 and not device.open_to_others()
    device.attach()
    async with monitoring():
        pass
    await asyncio.to_thread(wait_until, lambda: not list(device.storage.glob("undo/*")), "the sweep")
    assert not leftovers(device) and [path.name for path in device.files()] == ["runs.lock"]


async def test_the_device_keeps_the_time_when_the_connection_hangs(device, target, lab, tmp_path, model):
    task = await hanging(lab, target, tmp_path, model, timeout=2)
    device.freeze()
    await asyncio.to_thread(wait_until, lambda: not processes(lab, "sleep", "777"), "the program to be killed")
    device.thaw()
    with pytest.raises(RunnerLostError, match="stopped after 2 s"):
        await task


async def test_two_paritops_take_turns_with_a_fixed_file(either, tmp_path, model):
    device, target = either
    script(tmp_path / "tool", 'cp "$2" "$3"; sleep 0.2')
    (column,) = columns(target, tmp_path, SHARED)
    outputs = await asyncio.gather(*(run_on(column, model, {"x": X + step}) for step in range(3)))
    assert all(np.array_equal(each["y"], X + step) for step, each in enumerate(outputs)) and not leftovers(device)


async def test_names_stay_single_arguments(either, tmp_path):
    device, target = either
    names = ["a b; echo c", "$(id) '\"{model}\n*"]
    model = described(tmp_path, [spec(name, (1, 4)) for name in names], [spec("y", (1, 4))])
    script(tmp_path / "bin/my tool's", 'printf "%s|" "$3" "$4" "$5" "$6" "$MODE" >/data/seen; cp input_1.bin "$2"')
    text = """[[runner]]
        name = "own"
        models = ["*.ONNX"]
        push = ["bin"]
        env = { MODE = "$HOME `id`" }
        command = '''"bin/my tool's" {model} {outputs} {input_names} -s={input_shapes::} {output_names:,}'''
    """
    outputs = await run(target, tmp_path, text, model, **{names[0]: -X, names[1]: X})
    assert np.array_equal(outputs["y"], X)
    assert (device.root / "data/seen").read_text() == "|".join([*names, "-s=1,4:1,4", "y", "$HOME `id`", ""])


async def test_a_device_that_paritops_runner_does_not_fit_still_runs_it(lab, tmp_path, model):
    device = lab.attach(programs={"uname": "echo riscv64"})
    script(tmp_path / "tool", 'cp "$2" "$3"')
    async with monitoring([device.serial, "unplugged"]) as monitor:
        assert (await monitor.targets[device.serial].identify()).platform is None
        assert np.array_equal((await run(monitor.targets[device.serial], tmp_path, RUNNER, model, x=X))["y"], X)
        with pytest.raises(UnavailableError, match="not attached"):
            await run(monitor.targets["unplugged"], tmp_path, RUNNER, model, x=X)


async def test_only_a_scale_that_applies_loosens_the_tolerance(target, tmp_path, model):
    script(tmp_path / "tool", 'cp "$2" "$3"')
    scale = '{ dtype = "uint8", scale = 0.5 }'
    for keys, precision, note in (
        (f"tensors.z = {scale}", "fp32", "`tensors` names z"),
        (f"tensors.x = {scale}\ntensors.y = {scale}", "int8", "x was clipped to 0 to 127.5"),
        (f'input = {scale}\noutput = {scale}\nprecision = "fp16"', "fp16", "clipped"),
    ):
        async with columns(target, tmp_path, RUNNER + keys)[0].open(model, 30, lambda word: None) as session:
            await session.run(model.info.signatures[0], {"x": X})
        assert session.precision == precision and note in session.notes[0]


async def test_what_it_cannot_take_is_said(target, tmp_path, model):
    with pytest.raises(ModelError, match="there is no file at tool"):
        await run(target, tmp_path, RUNNER, model, x=X)
    script(tmp_path / "tool", 'cp "$2" "$3"')
    script(tmp_path / "old/tool", "")
    with pytest.raises(ModelError, match="two files called tool"):
        await run(target, tmp_path, RUNNER.replace('["tool"]', '["tool", "old"]'), model, x=X)
    with pytest.raises(UnavailableError, match=r"takes only \*.onnx"):
        await run(target, tmp_path, RUNNER, replace(model, name="net.tflite", format="tflite"), x=X)
    with pytest.raises(UnavailableError, match="signatures"):
        await run(target, tmp_path, RUNNER, described(tmp_path, [], [], signatures="ab"))
    with pytest.raises(RunnerLostError, match="would be taken for the output y"):
        await run(target, tmp_path, RUNNER + 'output = { file = "./input_0.bin" }', model, x=X)
    stateful = replace(model, info=replace(model.info, stateful=True))
    async with columns(target, tmp_path, RUNNER)[0].open(stateful, 30, lambda word: None) as session:
        with pytest.raises(UnavailableError, match="cannot carry state"):
            await session.run(model.info.signatures[0], {"x": X}, resume=True)
