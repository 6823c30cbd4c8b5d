"""Giving a PyTorch module random weights that behave like trained ones, and saving it as a source."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from architectures import inputs
from faults.converters import Feeds

_FORMS = ("exported", "pt2", "traced", "exported", "pt2", "traced", "exported")
_KERNELS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def write(
    model: nn.Module, batch: dict[str, np.ndarray], outputs: Sequence[str], folder: Path, turn: int
) -> tuple[Path, Feeds]:
    """Save it as a `.pt2`, or as ONNX from either of PyTorch's exporters, whose graphs are quite unlike."""
    randomise(model, batch)
    feeds, form = inputs.one_by_one(batch), _FORMS[turn % len(_FORMS)]
    example = tuple(torch.tensor(each) for each in feeds[0].values())
    if form == "pt2":
        torch.export.save(torch.export.export(model, example), path := folder / "model.pt2")
        return path, feeds
    path, names = folder / "model.onnx", {"input_names": list(batch), "output_names": list(outputs)}
    if form == "traced":
        try:
            torch.onnx.export(model, example, path, dynamo=False, opset_version=17, **names)
            return path, feeds
        except Exception as problem:  # It lacks many operators, and later versions of PyTorch lack it.
            print(f"exporting, since tracing failed: {problem!r:.200}", flush=True)
    lengths = [{1: "length"}] * len(batch) if "input_ids" in batch else None
    torch.onnx.export(model, example, path, dynamic_shapes=lengths, external_data=False, verbose=False, **names)
    exported = onnx.load(path)
    exported.graph.ClearField("value_info")  # ONNX Runtime's quantizer infers shapes of its own.
    onnx.save(exported, path)
    return path, feeds


@torch.no_grad()
def randomise(model: nn.Module, batch: dict[str, np.ndarray]) -> None:
    """Kernels keep the signal's size, nothing stays a constant, and batch norms get the statistics of `batch`.

    A bias of zeros or a gain of ones would hide the faults that lose them.
    """
    model.eval().requires_grad_(False)
    for module in model.modules():
        for name, values in module.named_parameters(recurse=False):
            _draw(module, name, values)
    norms = [each for each in model.modules() if getattr(each, "running_mean", None) is not None]
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    model(*map(torch.from_numpy, batch.values()))
    model.eval()


def _draw(module: nn.Module, name: str, values: torch.Tensor) -> None:
    if isinstance(module, _KERNELS) and name == "weight":
        values.normal_(0, values[0].numel() ** -0.5)
    elif isinstance(module, nn.Embedding):
        values.normal_(0, 0.3)
    elif values.min() < values.max():
        return
    elif name == "bias" and hasattr(module, "running_mean"):
        values.normal_(0.5, 0.3)  # Around zero, a deep stack of norms and ReLUs is chaotic, as no trained one is.
    elif "bias" in name or name == "beta":
        values.normal_(0, 0.1)
    elif values.abs().max() > 0.01:
        values.mul_(torch.empty_like(values).uniform_(0.75, 1.25))
    elif values.squeeze().ndim > 1:
        values.normal_(0, 0.1)
    else:
        values.uniform_(0.15, 0.45)  # The gain of a residual branch, which starts switched off.
