"""Small seeded networks, and the real exporters. `python networks.py RECIPE FOLDER` writes one of the recipes below.

It runs in a process of its own, so that the classes are as unknown to paritop as a user's are.
"""

import subprocess
import sys
import tempfile
import zipfile
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Upsample(scale_factor=2, mode="bilinear")
        self.head = nn.Conv2d(6, 2, 3, padding=1)

    def forward(self, x):
        x = self.up(x)
        return self.head(x)


class Segmenter(nn.Module):
    def __init__(self, corners=False, slope=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.act, self.decoder = nn.Conv2d(3, 6, 3, stride=2, padding=1), nn.LeakyReLU(slope), Decoder()
        self.decoder.up.align_corners = corners

    def forward(self, image):
        return self.decoder(self.act(self.stem(image)))


Answer = namedtuple("Answer", "sums extra")
torch.utils._pytree._register_namedtuple(Answer, serialized_type_name="networks.Answer")


class Nested(nn.Module):
    def __init__(self, wrong_from=100):
        super().__init__()
        torch.manual_seed(0)
        self.mix, self.wrong_from = nn.Linear(4, 4), wrong_from

    def forward(self, pair, *, gain):
        mixed = self.mix(pair["left"]) * gain + pair["right"]
        late = (torch.arange(mixed.shape[1]) >= self.wrong_from)[:, None]
        return Answer(mixed.sum(dim=1), {"squashed": torch.tanh(mixed + late)})


class Counter(nn.Module):
    def __init__(self, decay=0.5):
        super().__init__()
        self.decay = decay
        self.register_buffer("total", torch.zeros(1, 4))

    def forward(self, x):
        self.total.mul_(self.decay).add_(x)
        return torch.tanh(self.total)


class Product(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.dense = nn.Linear(4, 3, bias=False, dtype=dtype)
        self.dense.weight.data = torch.tensor(np.random.default_rng(0).normal(0, 0.5, (4, 3)).T.copy()).to(dtype)

    def forward(self, x):
        return torch.sin(self.dense(x))


class Classifier(nn.Module):
    """It has no norm unless asked, since a quantizer would fold that into the kernel."""

    def __init__(self, norm=False):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv2d(3, 8, 3), nn.Linear(32, 5)
        self.norm = nn.BatchNorm2d(8) if norm else nn.Identity()
        for values in (*self.norm.parameters(), *self.norm.buffers()):
            values.data = (torch.rand(values.shape) + 0.5).to(values.dtype)

    def forward(self, x):
        pooled = torch.max_pool2d(torch.relu(self.norm(self.conv(x))), 3)
        return torch.sin(self.head(pooled.flatten(1)) * 0.3) * 2


class Misread(nn.Module):
    """Integers that are read with another scale and zero point, by channel, and by plain arithmetic."""

    def __init__(self):
        super().__init__()
        self.register_buffer("scales", torch.tensor([0.01, 0.02, 0.03, 0.04], dtype=torch.float64))
        self.register_buffer("zeros", torch.tensor([0, 1, 2, 3]))

    def forward(self, x):
        ops, limits = torch.ops.quantized_decomposed, (-128, 127, torch.int8)
        moved = ops.quantize_per_tensor(x, 0.05, 3, *limits).t()
        channels = ops.quantize_per_channel(x, self.scales, self.zeros, 1, *limits)
        return (
            ops.dequantize_per_tensor(moved, 0.1, 1, *limits),
            ops.dequantize_per_channel(channels, self.scales, self.zeros, 1, *limits),
            ops.dequantize_per_tensor(moved.abs(), 0.05, 0, *limits),
        )


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.product = Product()

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            rounded = self.product(x) * 1.1
        chosen = torch.cond(x.sum() > 0, lambda each: each.half().float() * 0.7, lambda each: each + 1, (x,))
        scaled = torch.add(1 - x, x * torch.tensor([1.0, 2, 3, 4]).sqrt(), alpha=3)
        return rounded.float(), chosen, (scaled + 1e-10) - scaled, -torch.randn_like(x)


def exported(network, *args, **options):
    with torch.no_grad():
        return torch.export.export(network.eval(), args, **options)


def to_onnx(program, path):
    torch.onnx.export(program, (), path, external_data=False, verbose=False)


def to_executorch(program, path, xnnpack=False, **config):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower

    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()] * xnnpack)
    finished = lowered.to_executorch(ExecutorchBackendConfig(**config))
    path.write_bytes(finished.buffer)
    finished.write_tensor_data_to_file(str(path.parent))
    for weights in path.parent.glob("_default_external_constant.ptd"):
        weights.rename(path.with_suffix(".ptd"))


def to_ncnn(program, path, shape, fp16=0):
    """Through ONNX, since not every torch has the TorchScript that pnnx otherwise reads. Its by-products stay."""
    pnnx = Path(sys.executable).with_name("pnnx")
    with tempfile.TemporaryDirectory() as scratch:
        to_onnx(program, Path(scratch, f"{path.name}.onnx"))
        command = [pnnx, f"{path.name}.onnx", f"inputshape={shape}".replace(" ", ""), f"fp16={fp16}"]
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        for made in Path(scratch).glob(f"{path.name}.[np]*.*"):
            path.with_name(made.name).write_bytes(made.read_bytes())


def segmenters(folder):
    image = torch.randn(1, 3, 12, 16)
    right, corners, slope = (exported(each, image) for each in (Segmenter(), Segmenter(True), Segmenter(slope=0.3)))
    torch.export.save(right, folder / "net.pt2")
    for name, program in (("right", right), ("wrong", corners)):
        (folder / name).mkdir()
        to_onnx(program, folder / name / "net.onnx")
        to_executorch(program, folder / name / "net.pte")
        to_executorch(right if name == "right" else slope, folder / name / "net_xnnpack.pte", xnnpack=True)
        to_ncnn(program, folder / name / "net", [1, 3, 12, 16])
    to_ncnn(right, folder / "right/net_fp16", [1, 3, 12, 16], fp16=1)


class Unusual(torch.nn.Module):
    """Not all that it takes and gives are tensors."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 1)

    def forward(self, times, image, nothing, gain):
        return times, self.conv(image).clamp(max=gain)


def unusual(folder):
    image = torch.randn(1, 3, 4, 5).to(memory_format=torch.channels_last)
    program = exported(Unusual(), 3, image, None, 0.5)
    torch.export.save(program, folder / "net.pt2")
    to_executorch(program, folder / "net.pte", external_constants=True)


def awkward(folder):
    steps = torch.export.Dim("steps", min=2, max=24)
    options = {
        "kwargs": {"gain": torch.full((4,), 1.5)},
        "dynamic_shapes": {"pair": {"left": {1: steps}, "right": {1: steps}}, "gain": None},
    }
    pair = {"left": torch.randn(1, 5, 4), "right": torch.randn(1, 5, 4)}
    torch.export.save(exported(Nested(), pair, **options), folder / "nested.pt2")
    to_onnx(exported(Nested(), pair, **options), folder / "nested.onnx")
    to_onnx(exported(Nested(wrong_from=20), pair, **options), folder / "nested_opt.onnx")

    x = torch.randn(1, 4)
    torch.export.save(exported(Counter(), x), folder / "counter.pt2")
    torch.export.save(exported(Counter(), x), folder / "counter_copy.pt2")
    torch.export.save(exported(Counter(0.9), x), folder / "counter_slow.pt2")
    torch.export.save(exported(Product(torch.bfloat16), x.bfloat16()), folder / "brain.pt2")
    to_onnx(exported(Product(), x), folder / "brain.onnx")

    twice = torch.library.custom_op("acme_ops::twice", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
    twice.register_fake(torch.empty_like)
    custom = type("Custom", (nn.Module,), {"forward": lambda self, x: twice(x)})
    torch.export.save(exported(custom(), x), folder / "custom.pt2")
    torch.save(Product().state_dict(), folder / "weights.pth")


@dataclass
class Batch:
    values: torch.Tensor
    scale: torch.Tensor
    absent: None = None


class Busy(nn.Module):
    """Much that an archive holds as strings: guards, sizes that depend on the data, subgraphs and arguments."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({"first-part": Product()})
        self.tied, self.table = self.parts["first-part"].dense.weight, torch.arange(8.0)[2:5]

    def forward(self, batch, answer, mode="sum"):
        halves = batch.values.reshape(2, -1, 4).sum(0) * batch.scale
        chosen = torch.cond(halves.sum() > 0, torch.sin, torch.cos, (halves,))
        count = (answer.sums > 0).sum().item()
        torch._check(count <= 4)
        mixed = torch.einsum("bi,oi->bo", chosen, self.tied) + self.parts["first-part"](chosen) + self.table
        return {"total (all)": getattr(mixed, mode)(0) * count + answer.extra.float()}


def archives(folder):
    """One that needs no code although it is made of the user's classes, and some that need it."""
    from torch.testing._internal.two_tensor import TwoTensor

    torch.export.register_dataclass(Batch, serialized_type_name="networks.Batch")
    torch.manual_seed(0)
    given = Batch(torch.randn(6, 4), torch.tensor(2.0)), Answer(torch.randn(4), torch.ones(3).bfloat16()), "sum"
    sizes = torch.export.ShapesCollection()
    sizes[given[0].values] = {0: torch.export.Dim.AUTO}
    torch.export.save(exported(Busy(), *given, dynamic_shapes=sizes), folder / "busy.pt2")
    np.savez(folder / "busy.npz", values=given[0].values, total=Busy()(*given)["total (all)"].detach())

    x = torch.randn(1, 4)
    torch._dynamo.mark_static(x, 1)
    torch.export.save(exported(Product(), x), folder / "net.pt2")
    to_onnx(exported(Product(), x), folder / "net.onnx")
    for name in ("subclass", "subclass_trained"):
        network = Product()
        network.dense.weight = nn.Parameter(TwoTensor(torch.randn(3, 4), torch.randn(3, 4)))
        torch.export.save(exported(network, x), folder / f"{name}.pt2")

    from torch._export.serde.serialize import serialize

    parts = serialize(exported(Product(), x))
    with zipfile.ZipFile(folder / "early.pt2", "w") as archive:  # As torch 2.7 laid it out.
        archive.writestr("serialized_exported_program.json", parts.exported_program)
        for name in ("state_dict", "constants", "example_inputs"):
            archive.writestr(f"serialized_{name}.pt", getattr(parts, name))


def quantized(program, x, **options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    config = xnnpack_quantizer.get_symmetric_quantization_config(**options)
    prepared = prepare_pt2e(program.module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
    prepared(x)
    return convert_pt2e(prepared)


def rounded(folder):
    """One classifier in every kind of rounding, and programs that round in awkward ways."""
    import executorch.kernels.quantized  # noqa: F401
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

    def save(name, program, **options):
        torch.export.save(program, folder / f"{name}.pt2")
        to_executorch(program, folder / f"{name}.pte", **options)

    torch.manual_seed(0)
    x, batches = torch.randn(4, 3, 8, 8), {"dynamic_shapes": ({0: torch.export.Dim("batch", max=6)},)}
    torch.export.save(exported(Classifier(), x, **batches), folder / "float.pt2")
    torch.export.save(exported(Classifier(norm=True), x), folder / "norm.pt2")
    save("half", exported(Classifier().half(), x.half(), **batches))
    save("brain", exported(Classifier().bfloat16(), x.bfloat16()), external_constants=True)
    for name, options in {
        "static": {},
        "channels": {"is_per_channel": True},
        "dynamic": {"is_per_channel": True, "is_dynamic": True},
        "nibbles": {"is_per_channel": True, "is_dynamic": True, "weight_qmin": -8, "weight_qmax": 7},
    }.items():
        program = torch.export.export(quantized(exported(Classifier(), x), x, **options), (x,))
        save(name, program)
        if name != "static":
            to_executorch(program, folder / f"{name}_xnnpack.pte", xnnpack=True)
    to_executorch(exported(Classifier().half(), x.half()), folder / "half_xnnpack.pte", xnnpack=True)

    x = torch.randn(1, 4)
    save("misread", exported(Misread(), torch.randn(2, 4)))
    blocks = nn.Linear(64, 8)
    torch.export.save(exported(blocks, x.repeat(1, 16)), folder / "wide.pt2")
    quantize_(blocks, Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32)))
    torch.export.save(exported(blocks, x.repeat(1, 16)), folder / "blocks.pt2")
    torch.export.save(exported(Assorted(), x), folder / "assorted.pt2")

    def counter():
        network = Counter()
        network.total += 1
        return exported(network, x)

    save("counter", counter(), passes=[InitializedMutableBufferPass(["total"])])
    to_executorch(counter(), folder / "forgetful.pte")


def products(folder):
    """sin(x @ kernel), for the backends' contract."""
    program = exported(Product(), torch.randn(1, 4))
    torch.export.save(program, folder / "net.pt2")
    to_executorch(program, folder / "net.pte")
    to_ncnn(program, folder / "net", [1, 4])


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
