"""Runners on a lab device: through a whole check, or one session at a time."""

import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

import configured as support
import paritop
from paritop.config.load import load
from paritop.core.model import Model, ModelInfo
from paritop.core.paths import expand_glob, stamp
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec
from paritop.targets.vendors.target import vendor_targets
from targets.adb.support import cannot_run, run_on

PROGRAMS = Path(__file__).with_name("programs")
TRUSTING = paritop.Settings(allow_commands=True, samples=3)
_EXAMPLES = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/runners.md").read_text(), re.S)


def example(name):
    """The configuration in the docs whose runner has this name."""
    (text,) = [text for text in _EXAMPLES if f'name = "{name}"' in text]
    return text


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def install(folder, *names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copy(PROGRAMS / name, folder / name)


def results(folder, device, text, settings=TRUSTING):
    """The runners' results by converted file. The device's own column is left out, as it would need a build."""
    off = f'exclude = [{{ target = "{device.serial}" }}]\n'
    report = support.check(folder, off + text, settings)
    return {each.converted: each for each in report.results if each.target.startswith(f"{device.serial}/")}


def columns(target, folder, text):
    support.configure(folder, text)
    rules = load(folder).runner

    def named(pattern):
        paths = [folder / name for name in expand_glob(folder, pattern)]
        return tuple((file, stamp(file)) for path in paths for file in sorted(path.glob("*")) or [path])

    return vendor_targets(target, rules, folder, {pattern: named(pattern) for rule in rules for pattern in rule.files})


def spec(name, shape, dtype="float32", grid=None):
    return TensorSpec(name=name, dtype=dtype, shape=shape, grid=grid, quantized=grid is not None)


def described(folder, inputs, outputs, name="net.onnx", signatures=("",), **info):
    """A model for programs that never read it."""
    (folder / name).write_text("weights")
    each = tuple(Signature(name=key, inputs=tuple(inputs), outputs=tuple(outputs)) for key in signatures)
    info = ModelInfo(signatures=each, **info)
    return Model(name=name, format=name.rpartition(".")[2], digest="d" * 64, path=folder / name, info=info)


async def run(target, folder, text, model, timeout=30, **inputs):
    (column,) = columns(target, folder, text)
    return await run_on(column, model, inputs, timeout=timeout)


def processes(lab, *command):
    found = []
    for process in lab.processes():
        with suppress(psutil.Error):
            if tuple(process.cmdline()) == command:
                found.append(process)
    return found


def leftovers(device):
    return [*device.storage.glob("runs/*"), *device.storage.parent.glob("result")]


def require(package, *command):
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        cannot_run(f"this test needs Debian's {package}")
