"""What may happen to a folder, a worker, a device and a disk."""

import shutil
import signal
from contextlib import suppress

import numpy as np
import psutil

from configured import noise
from pytorch.support import export
from tiny import BAD, DIGITS, GOOD, SAMPLES, unary, workers, write

WITH_DATA = [
    '[[pair]]\nsource = "wave.onnx"\nconverted = "out/wave_opt.onnx"\ndata = "waves.npy"',
    '[[pair]]\nsource = "clip.onnx"\nconverted = "clip_opt.onnx"\ndata = "waves.npy"',
]
CONFIGURATIONS = [
    "",
    "samples = 3",
    "seed = 5",
    'ignore = ["out/"]',
    'tolerance = { rule = "snr", db = 30 }',
    '[[target]]\nname = "plain"\nxnnpack = false',
    '[[pair]]\nsource = "net.onnx"\nconverted = "*.tflite"\nsamples = 2',
    *WITH_DATA,
    "probes = false",
]
TAKE_A_TAIL = (".onnx", ".tflite")


def clips(scratch):
    """Only a probe tells them apart."""
    graph = "(float[1,64] x) => (float[1,64] y) { c = Clip(x, low, high) y = Neg(c) }"
    return [write(scratch / "clip.onnx", graph, low=-400.0, high=high).read_bytes() for high in (400.0, 500.0)]


def arrays(scratch):
    for count in (3, 20):
        np.save(scratch / "waves.npy", noise(count, 64, seed=count))
        yield (scratch / "waves.npy").read_bytes()


def from_pytorch(scratch):
    export("segmenters", scratch)
    contents = {"seg.pt2": [(scratch / "net.pt2").read_bytes()]}
    for ending in (".pte", ".ncnn.param", ".ncnn.bin"):
        contents[f"seg{ending}"] = [(scratch / each / f"net{ending}").read_bytes() for each in ("right", "wrong")]
    return contents


def language_model(scratch):
    """A Hugging Face folder with an ONNX export and a GGUF file, each of which may be right or wrong."""
    from language import building, gguf_building  # They need the extras.

    folder = building.source(scratch / "lm", **gguf_building.WIDE)
    contents = {f"lm/{path.name}": [path.read_bytes()] for path in folder.iterdir()}
    models = building.load(folder), building.load(folder, hidden_act="relu")
    exports = (building.optimum(folder, scratch / f"export{at}", each) for at, each in enumerate(models))
    changes = {}, {"rope.freq_base": 20000.0}
    files = (gguf_building.write(folder, scratch / "lm.gguf", "Q8_0", each) for each in changes)
    made = {"lm/onnx/model.onnx": exports, "lm/model-Q8_0.gguf": files}
    return contents | {name: [path.read_bytes() for path in paths] for name, paths in made.items()}


class Abuse:
    def __init__(self, folder, watched, device, random, scratch, with_pytorch):
        self.folder, self.watched, self.device, self.random = folder, watched, device, random
        tanh, sine = (unary(scratch / f"{op}.onnx", op, "1,64").read_bytes() for op in ("Tanh", "Sin"))
        converted = [path.read_bytes() for path in (GOOD, GOOD, BAD)]
        self.contents = {
            "net.onnx": [DIGITS.read_bytes()],
            "net.tflite": converted,
            "out/net_[a b]'ü.tflite": converted,
            "net_int8.onnx": [(SAMPLES / "digits/digits_int8.onnx").read_bytes()],
            "wave.onnx": [tanh, sine],
            "out/wave_opt.onnx": [tanh, sine],
            "clip.onnx": clips(scratch)[:1],
            "clip_opt.onnx": clips(scratch),
            "waves.npy": list(arrays(scratch)),
            **(from_pytorch(scratch) | language_model(scratch) if with_pytorch else {}),
        }
        self.open_files, self.attached, self.broken_configuration = [], True, False
        self.weights = {
            self.save: 10, self.save_atomically: 6, self.begin_slow_save: 4, self.finish_slow_save: 4,
            self.save_part: 2, self.rename: 2, self.delete: 2, self.burst: 1, self.recreate_folder: 1,
            self.configure: 3, self.kill_worker: 2, self.stop_worker: 0.5, self.toggle_device: 1, self.toggle_disk: 1,
        }  # fmt: skip

    def anything(self):
        (action,) = self.random.choices(list(self.weights), list(self.weights.values()))
        action()
        return action.__name__

    def calm_down(self):
        while self.open_files:
            self.finish_slow_save()
        (self.watched.disk / "filler").unlink(missing_ok=True)
        while self.broken_configuration:
            self.configure()
        if not self.attached:
            self.toggle_device()

    def _pick(self, name=None):
        name = name or self.random.choice(list(self.contents))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        tail = b"\x32\x00" * self.random.randrange(99)  # It is ignored, and makes nearly every save a new content.
        return self.folder / name, self.random.choice(self.contents[name]) + tail * name.endswith(TAKE_A_TAIL)

    def _is_open(self, path):
        return path.exists() and any(path.samefile(f"/dev/fd/{file.fileno()}") for file, _ in self.open_files)

    def save(self, name=None):
        path, content = self._pick(name)
        if self._is_open(path):  # Two writers at once would leave a model with random weights.
            path.unlink()
        path.write_bytes(content)

    def save_atomically(self):
        path, content = self._pick()
        path.with_suffix(".tmp").write_bytes(content)
        path.with_suffix(".tmp").replace(path)

    def begin_slow_save(self):
        path, content = self._pick()
        if not self._is_open(path):
            file, cut = path.open("wb", buffering=0), self.random.randrange(len(content))
            file.write(content[:cut])
            self.open_files.append((file, content[cut:]))

    def finish_slow_save(self):
        if self.open_files:
            file, rest = self.open_files.pop(0)
            with file:
                file.write(rest)

    def save_part(self):
        path, content = self._pick()
        path.unlink(missing_ok=True)
        path.write_bytes(content[: self.random.randrange(len(content) // 2)])

    def rename(self):
        first, second = self.random.choice(
            [("net.tflite", "out/net_[a b]'ü.tflite"), ("wave.onnx", "out/wave_opt.onnx"), ("out", "moved")]
        )
        with suppress(OSError):
            (self.folder / first).replace(self.folder / second)

    def delete(self):
        self._pick()[0].unlink(missing_ok=True)

    def burst(self):
        name = self.random.choice(list(self.contents))
        for _ in range(100):
            self.save(name)

    def recreate_folder(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        for name in self.contents:
            self.save(name)
        if self.random.random() < 0.7:
            (self.folder / "paritop.toml").write_text("\n".join(WITH_DATA))
        self.broken_configuration = False

    def configure(self):
        text = self.random.choice([*CONFIGURATIONS, "samples = ", "sampels = 2"])
        self.broken_configuration = text not in CONFIGURATIONS
        (self.folder / "paritop.toml").write_text(text)

    def kill_worker(self, number=signal.SIGKILL):
        if found := workers(self.watched.process.pid):
            with suppress(psutil.Error):
                found[int(self.random.random() * len(found))].send_signal(number)
        else:
            self.random.random()

    def stop_worker(self):
        self.kill_worker(signal.SIGSTOP)

    def toggle_device(self):
        self.device.drop() if self.attached else self.device.attach()
        self.attached = not self.attached

    def toggle_disk(self):
        if (filler := self.watched.disk / "filler").exists():
            filler.unlink()
        else:
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
