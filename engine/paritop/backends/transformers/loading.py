"""Loading a Hugging Face folder. Nothing in it runs but what `core.folder_code` finds, which the user has approved."""

import importlib
import math
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import dynamic_module_utils, initialization
from transformers.modeling_utils import load_state_dict

from paritop.core.folder_code import CONFIG, own_classes, read_table, weight_files
from paritop.errors import UnavailableError

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0  # It then refuses the code of an inner model, in place of asking.

_PLAINEST = {"attn_implementation": "eager", "experts_implementation": "eager", "dtype": torch.float32}
"""The settings for the plainest kernels. Fused attention leaves out what some models do to scores, such as capping."""
_ROUNDED = ("quantization_config", "quantization")
_LOADED_ANOTHER_WAY = ("transformers_weights", "fusion_config")
_WITH_A_KERNEL = (torch.nn.Linear, torch.nn.Embedding, torch.nn.modules.conv._ConvNd)
_last: dict[Path, Any] = {}


def read_config(folder: Path) -> Any:
    settings = read_table(folder / CONFIG)
    if any(settings.get(key) for key in _ROUNDED):
        raise ValueError("its weights are quantized, so it is no float source. Use the folder that it was made from")
    kind, own = settings.get("model_type"), own_classes(folder)
    if "AutoConfig" in own:
        config = _own_class(folder, own["AutoConfig"]).from_pretrained(folder)
    elif "pretrained_cfg" in settings or kind in transformers.CONFIG_MAPPING:
        with _with_its_packages():
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    elif kind:
        version = transformers.__version__
        raise UnavailableError(
            f"transformers {version} knows no model type `{kind}`. Run `pip install -U transformers`"
        )
    else:
        raise ValueError(f"its {CONFIG} names no `model_type`. Save the model with transformers' `save_pretrained`")
    for key in _LOADED_ANOTHER_WAY:
        vars(config).pop(key, None)
    config.return_dict, config.output_attentions, config.output_hidden_states = True, False, False
    return config


def model_class(folder: Path, config: Any) -> Any:
    """The class to load a folder with: the one that it was saved from, or else preferably one that can generate."""
    saved_as = next(iter(config.architectures or ()), "")
    if own := [name for key, name in own_classes(folder).items() if key != "AutoConfig"]:
        return _own_class(folder, next((name for name in own if name.endswith(f".{saved_as}")), own[0]))
    found = getattr(transformers, saved_as, None) if saved_as[:1].isupper() else None
    if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
        return found
    if config.model_type == "timm_wrapper":
        kinds = ["FOR_IMAGE_CLASSIFICATION_"] * bool(config.num_labels)
    elif config.is_encoder_decoder:
        kinds = ["FOR_SEQ_TO_SEQ_CAUSAL_LM_", "FOR_SPEECH_SEQ_2_SEQ_"]
    else:
        kinds = ["FOR_CAUSAL_LM_"] * (type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING)
    for table in (getattr(transformers, f"MODEL_{kind}MAPPING") for kind in (*kinds, "")):
        if type(config) in table:
            return table[type(config)]
    raise ValueError(f"transformers has no class `{saved_as}` for it. Correct `architectures` in its {CONFIG}")


def _own_class(folder: Path, name: str) -> Any:
    """Import a class from the folder's own code, in place. transformers would copy that code to the user's cache."""
    package, (module, _, kind) = f"folder_{abs(hash(folder))}", name.partition(".")
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(folder)]
    with _with_its_packages():
        return getattr(importlib.import_module(f"{package}.{module}"), kind)


@contextmanager
def _with_its_packages() -> Iterator[None]:
    try:
        yield
    except ImportError as problem:
        cause = " ".join(str(problem).split()).partition(". ")[0]
        raise UnavailableError(f"{cause}. Install what it needs in paritop's environment") from None


def load_model(folder: Path) -> Any:
    """Load a folder's model. The last one is cached, since running and inspecting it follow each other.

    Weights that the folder lacks are NaN, where transformers would draw them at random. `absent_weights` names them.
    """
    if folder not in _last:
        _last.clear()
        config = read_config(folder)
        _require_readable(folder, files := weight_files(folder))
        with _with_its_packages():
            model, report = model_class(folder, config).from_pretrained(
                folder,
                config=config,
                use_safetensors=files[0].suffix != ".bin",
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **_PLAINEST,
            )
        model.eval().requires_grad_(False)
        _require_agreement(model, report)
        tensors = model.state_dict(keep_vars=True)
        model.absent_weights = {name for name in report["missing_keys"] if tensors[name].is_floating_point()}
        for name in model.absent_weights:
            tensors[name].fill_(math.nan)
        _last[folder] = model
    return _last[folder]


def _require_readable(folder: Path, files: list[Path]) -> None:
    """Raise if a weight file is damaged, or if the index names a file that is no shard.

    An index may name any file, and transformers would take one that is no safetensors for a pickle.
    """
    step = "Download or save the model again"
    if "-of-" in files[0].name:
        stem = "pytorch_model" if files[0].suffix == ".bin" else "model"
        listed = set(read_table(folder / f"{stem}{files[0].suffix}.index.json").get("weight_map", {}).values())
        if strange := listed - {each.name for each in files}:
            raise ValueError(f"its index names {min(strange)}, which is none of its shards. {step}")
        files = [each for each in files if each.name in listed]
    for path in files:
        try:
            load_state_dict(path, map_location="meta")
        except Exception:  # Neither safetensors nor torch has one class for it.
            raise ValueError(f"{path.name} is damaged, or holds more than weights. {step}") from None


def _require_agreement(model: Any, report: dict[str, Any]) -> None:
    """Raise if the weights do not fit the configuration.

    Weights of another head are left over in many folders, which is fine. One that belongs to a layer in use is not.
    """
    step = f"Use the {CONFIG} that was saved with these weights"
    for name, stored, wanted in sorted(report["mismatched_keys"]):
        raise ValueError(f"{name} is {list(stored)} in its weights, and {list(wanted)} by its {CONFIG}. {step}")
    layers = {name for name, module in model.named_modules() if isinstance(module, _WITH_A_KERNEL)}
    for name in sorted(report["unexpected_keys"]):
        if name.rpartition(".")[0] in layers:
            raise ValueError(f"its weights have {name}, which its {CONFIG} leaves out. {step}")


def require_weights(model: Any, used: Collection[str] | None = None) -> None:
    """Raise if the folder lacks any of the `used` weights, or with None any at all."""
    if lacking := sorted(model.absent_weights if used is None else model.absent_weights.intersection(used)):
        more = f" and {len(lacking) - 1} more" * (len(lacking) > 1)
        raise ValueError(
            f"it has no weights for {lacking[0]}{more}, which transformers would draw at random. "
            "Save the very model that was exported with `save_pretrained`"
        )


def empty_model(folder: Path) -> Any:
    """The model with zeros for weights, which take no memory."""
    config, parameter = read_config(folder), torch.nn.Parameter
    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(
            lambda _, __, weight: weight if weight.is_meta else parameter(weight.to("meta"), requires_grad=False)
        ),
        initialization.no_init_weights(),
        _with_its_packages(),
    ):
        model = model_class(folder, config)._from_config(config, **_PLAINEST)
    model.tie_weights()
    for weight in list(model.parameters()):
        torch.utils.swap_tensors(weight, parameter(torch.zeros((), dtype=weight.dtype).expand(weight.shape), False))
    return model.eval()
