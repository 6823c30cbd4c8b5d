"""Tiny folders of models that are run in one go, and their exports by torch's exporter."""

import json
import warnings

from language.building import load, torch, transformers

TEXT = {"vocab_size": 200, "max_position_embeddings": 64}
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = {"initializer_range": 0.2}
IDS = torch.arange(3, 15).view(2, 6)
TOKENS = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS), "token_type_ids": torch.zeros_like(IDS)}


def saved(folder, kind, seed, config=None, **settings):
    torch.manual_seed(seed)
    kind = getattr(transformers, kind)
    model = kind(config or kind.config_class(**TEXT | SIZES | WIDE | settings))
    for weights in model.parameters():
        if weights.ndim == 1:
            weights.data += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    return folder


def edit(folder, **changes):
    """None removes a key of its configuration."""
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({key: each for key, each in config.items() if each is not None}))


def run(model, given):
    """transformers' own masks cannot be traced."""
    kept = given.get("attention_mask", torch.ones_like(given["input_ids"]))
    return model(**given | {"attention_mask": (1.0 - kept[:, None, None].float()) * torch.finfo(torch.float32).min})


def export(path, model, inputs, call, named=True, dynamic=(0, 1)):
    """`call` takes the model and the inputs by name, and gives the outputs by name."""

    class Wrapper(torch.nn.Module):
        def forward(self, *values):
            return tuple(call(self.model, dict(zip(inputs, values, strict=True))).values())

    wrapper = Wrapper().eval()
    wrapper.model = model
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = [*call(model, inputs)]
        taken = [name if named else f"args_{at}" for at, name in enumerate(inputs)]
        given = [name if named else f"output_{at}" for at, name in enumerate(outputs)]
        axes = {name: {axis: f"axis{axis}" for axis in dynamic} for name in taken}
        arguments = {"input_names": taken, "output_names": given, "dynamic_axes": axes, "opset_version": 18}
        torch.onnx.export(wrapper, (*inputs.values(),), path, dynamo=False, **arguments)
    return path


def text_export(path, folder, *outputs, without=(), named=True, **faults):
    inputs = {name: each for name, each in TOKENS.items() if name not in without}

    def call(model, given):
        found = run(model if "logits" in outputs[0] else model.base_model, given)
        return {name: found[name] for name in outputs}

    return export(path, load(folder, **faults), inputs, call, named)
