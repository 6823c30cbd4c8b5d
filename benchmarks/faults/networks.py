"""Export six trained networks for benchmarks/probes.py, each as NAME.onnx.

    python benchmarks/faults/networks.py FOLDER

It downloads them from Hugging Face, and needs torch, onnxscript, timm and transformers.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
import transformers

_FROM_TIMM = {
    "mobilenet_v3": "mobilenetv3_small_100.lamb_in1k",
    "efficientnet": "efficientnet_b0.ra_in1k",
    "convnext": "convnext_atto.d2_in1k",
}
_TEXT_INPUTS = ("input_ids", "attention_mask")
_SENTENCES = (
    "The second act drags, but the ending is worth the wait.",
    "I would not lend this kettle to my worst enemy.",
    "Everything arrived on time and nothing was broken.",
    "A dull script wastes a fine cast.",
    "The garden is at its best in early June.",
    "Our train was cancelled twice in one morning.",
    "She plays the slow movement with great tenderness.",
    "The manual is wrong about almost every button.",
)


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def blank_picture(size: int) -> dict[str, np.ndarray]:
    return {"image": np.zeros((1, 1, 3, size, size), np.float32)}


def sentences(repository: str) -> dict[str, np.ndarray]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokens = tokenizer(list(_SENTENCES), padding=True, return_tensors="np")
    return {name: tokens[name][:, None].astype(np.int64) for name in _TEXT_INPUTS}


def export(model: torch.nn.Module, inputs: dict[str, np.ndarray], path: Path) -> None:
    example = tuple(torch.from_numpy(each[0]) for each in inputs.values())
    torch.onnx.export(model.eval(), example, path, input_names=list(inputs), opset_version=20, external_data=False)
    exported = onnx.load(path)
    exported.graph.ClearField("value_info")  # ONNX Runtime's quantizer infers shapes of its own.
    onnx.save(exported, path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stem, name in _FROM_TIMM.items():
        export(timm.create_model(name, pretrained=True), blank_picture(224), folder / f"{stem}.onnx")
    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small", attn_implementation="eager")
    export(_FirstOutput(dino, "pixel_values"), blank_picture(98), folder / "dino_v2.onnx")
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    bert = transformers.AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
    export(_FirstOutput(bert, *_TEXT_INPUTS), sentences(name), folder / "distilbert.onnx")
    name = "distilbert/distilgpt2"
    gpt = transformers.AutoModel.from_pretrained(name, attn_implementation="eager", use_cache=False)
    export(_FirstOutput(gpt, *_TEXT_INPUTS), sentences(name), folder / "distilgpt2.onnx")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
