"""Checking a folder under a given paritop.toml."""

import asyncio
from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx

import paritop
from paritop.events import Finished
from paritop.runners.workers import HostWorkers
from tiny import unary, write

HOST_ONLY = paritop.Settings(devices=())
TRUSTING = paritop.Settings(devices=(), allow_commands=True)
PAIR = '[[pair]]\nsource = "net.onnx"\nconverted = "out.onnx"\n'


class Warm:
    """`paritop.check` on workers that outlive it. Starting them takes ten times as long as a tiny check."""

    @contextmanager
    def kept(self):
        self.workers = HostWorkers()
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as self.runner:
            with mock.patch.object(self.workers, "close", mock.AsyncMock()):
                yield
            self.runner.run(self.workers.close())

    def check(self, folder, settings):
        with (
            mock.patch("paritop.live.loop.HostWorkers", lambda: self.workers),
            mock.patch("asyncio.run", self.runner.run),  # Workers belong to the event loop that started them.
        ):
            return paritop.check(folder, settings)


WARM = Warm()


def configure(folder, text):
    """Atomically, so that a watcher never reads half of it."""
    (folder / ".next").write_text(text)
    (folder / ".next").replace(folder / "paritop.toml")


def check(folder, text=None, settings=TRUSTING):
    if text is not None:
        configure(folder, text)
    return paritop.check(folder, settings) if asyncio._get_running_loop() else WARM.check(folder, settings)


def only(folder, text=None, settings=TRUSTING):
    (result,) = check(folder, text, settings).results
    return result


def verdicts(report, *fields):
    """By `converted`, or by these fields."""
    keys = [tuple(getattr(result, field) for field in fields or ["converted"]) for result in report.results]
    return {key if key[1:] else key[0]: result.verdict for key, result in zip(keys, report.results, strict=True)}


def expect(result, verdict, *words):
    assert result.verdict == verdict and all(word in result.message for word in words), result.message


async def next_result(listener):
    return (await listener.until(Finished, lambda event: not event.unchanged)).result


def shifted(path, by=0.0, shape="1,4"):
    """y = tanh(x) + by."""
    return write(path, f"(float[{shape}] x) => (float[{shape}] y) {{ t = Tanh(x) y = Add(t, by) }}", by=by)


def twins(folder, by=0.0, shape="1,4"):
    """The two models of PAIR."""
    unary(folder / "net.onnx", shape=shape)
    shifted(folder / "out.onnx", by, shape)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def save_proto(path, array, name=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_tensor(onnx.numpy_helper.from_array(array, name), path)
