"""GGUF files on a device, through a real build of llama.cpp."""

import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import platformdirs
import pytest
from numpy.testing import assert_allclose

import configured
import paritop
from paritop.core.model import Model
from paritop.decoders.layout_reader import Callee, HeadShape, read_layout
from paritop.decoders.script import LOGITS, Script
from paritop.decoders.writing import Writing
from paritop.errors import RunnerLostError
from paritop.formats.registry import FORMATS
from paritop.runners.workers import HostWorkers
from paritop.targets.host import HostTarget
from paritop.targets.stepped import open_model
from paritop.targets.target import ignore_stage
from paritop.targets.vendors import llama_session
from targets.adb.support import cannot_run
from targets.vendors.support import columns, example, leftovers, script

gguf = pytest.importorskip("gguf", reason="needs the gguf extra")
pytest.importorskip("llama_cpp", reason="needs the gguf extra")

VOCABULARY, RELEASE = 259, "9222"
PROGRAM = "/data/llama/bin/llama-results"


@pytest.fixture
def build(device):
    """It is on the device already, since its libraries are too large to push for each test."""
    folder = platformdirs.user_cache_path("paritop-tests") / f"llama.cpp-{RELEASE}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            wanted = ["--override-channels", "-c", "conda-forge", f"llama.cpp={RELEASE}=cpu*"]
            command = ["micromamba", "create", "-qy", "-p", made := Path(scratch, "build"), *wanted]
            if not shutil.which("micromamba") or subprocess.run(command, capture_output=True).returncode:
                cannot_run("a build of llama.cpp needs micromamba, and conda-forge")
            made.rename(folder)
    copy = ["cp", "-a", folder, device.root / "data/llama"]
    if subprocess.run([*copy, "--link"], capture_output=True).returncode:
        subprocess.run([*copy[:2], "-T", *copy[2:]], check=True)
    yield
    shutil.rmtree(device.root / "data/llama")


def runner(name, flags="", program=PROGRAM):
    return f'[[runner]]\nname = "{name}"\npreset = "llama.cpp"\ncommand = "{program} -t 1 {flags}"\n'


def write(path, **splitting):
    """A random Llama. Its tokenizer adds a first token, and llama.cpp looks for special tokens under its name."""
    writer, random = gguf.GGUFWriter(path, "llama", **splitting), np.random.default_rng(0)
    settings = {"context_length": 512, "embedding_length": 64, "feed_forward_length": 96, "block_count": 1}
    for key, value in (settings | {"head_count": 2, "layer_norm_rms_eps": 1e-5, "name": "Phi-3"}).items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tokenizer_model("llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(255)), "<|endoftext|>"]
    writer.add_token_list(tokens)
    writer.add_add_bos_token(True)
    shapes = {"token_embd": (VOCABULARY, 64), "output": (VOCABULARY, 64), "blk.0.ffn_down": (64, 96)}
    shapes |= {f"blk.0.attn_{name}": (64, 64) for name in ("q", "k", "v", "output")}
    shapes |= {f"blk.0.ffn_{name}": (96, 64) for name in ("gate", "up")}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (64,))
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(len(shape) == 1, 0.2, shape).astype(np.float32))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return min(path.parent.glob("*.gguf"))


@pytest.fixture
async def host():
    workers = HostWorkers()
    yield HostTarget(workers)
    await workers.close()


async def logits(host, place, path, script):
    info = await host.workers.describe(path, FORMATS["gguf"], 60)
    file = Model(name=path.name, format="gguf", digest="d" * 64, path=path, info=replace(info, stateful=True))
    layout = read_layout([Callee(0, info.signatures[0], is_stateful=True)], HeadShape())
    async with open_model(place, replace(file, parts=(file,), decoder=layout), 60, ignore_stage) as session:
        return (await session.run(None, script.tensors()))[LOGITS]


@pytest.mark.parametrize("splitting", [{}, {"split_max_tensors": 7, "small_first_shard": True}], ids=["whole", "split"])
async def test_it_gives_the_logits_of_any_ids(build, device, target, host, tmp_path, splitting):
    path = write(tmp_path / "m.gguf", **splitting)
    (column,) = columns(target, tmp_path, runner("exact", "-ctk f32 -ctv f32 -fa off"))
    tokens = np.array([[7, 0, 1, 2, 2, 258, 13, 35, 35]])
    steps = Script(tokens=tokens, ends=(3, 4, 7, 8, 9), first_scored=1, writing=Writing(most=3))
    found = await logits(host, column, path, steps)
    assert found.shape == (1, 10, VOCABULARY) and not leftovers(device)
    assert_allclose(found, await logits(host, host, path, steps), atol=1e-4)


async def test_a_tool_that_takes_other_tokens_is_an_error(build, device, target, host, tmp_path):
    script(device.root / "data/bin/first", f'printf \U00010001 1<>prompt.txt; exec {PROGRAM} "$@"')
    (column,) = columns(target, tmp_path, runner("first", program="/data/bin/first"))
    with pytest.raises(RunnerLostError, match="llama-results ran, but not on the tokens that it was given"):
        await logits(host, column, write(tmp_path / "m.gguf"), Script.prompt([5, 6, 7]))


def test_each_way_to_run_it_gets_its_own_verdict(build, device, tmp_path, monkeypatch):
    monkeypatch.setattr(llama_session, "MAX_LOGITS_BYTES", 480 * 4 * VOCABULARY)
    write(tmp_path / "m.gguf")
    # It stands for a kernel that is wrong only on single tokens, as in generation.
    wrong = f'case "$*" in *ubatch*) set -- "$@" --rope-freq-base 100;; esac; exec {PROGRAM} "$@"'
    script(device.root / "data/bin/wrong", wrong)
    script(tmp_path / "build/bin/llama-results", f'exec {PROGRAM} "$@"')
    (tmp_path / "build/bin/libllama.so.0.txt").touch()
    runners = example("llama") + runner("vulkan", "-ngl 99") + runner("wrong", program="/data/bin/wrong")
    text = f'[[pair]]\nsource = "m.gguf"\nconverted = "m.gguf"\n{runners}'
    report = configured.check(tmp_path, text, paritop.Settings(allow_commands=True, samples=2))
    found = {each.target.removeprefix(device.serial): each for each in report.results}
    configured.expect(found[""], "skipped", 'add a [[runner]] with preset = "llama.cpp"')
    configured.expect(found["/vulkan"], "skipped", "finds none on this device")
    configured.expect(found["/wrong"], "fail")
    configured.expect(found["/llama"], "pass")
    assert any("a context of" in each and "runner refuses" in each for each in found["/llama"].untested)
