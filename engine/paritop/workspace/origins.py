"""Which Hugging Face folder each export was made from, judged by weights, configurations and places."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from paritop.core.tensors import Array
from paritop.core.weight_sample import WeightSample
from paritop.formats.registry import FORMATS, is_made_from_folders
from paritop.workspace.exports import Export
from paritop.workspace.kinship import PairingCandidate
from paritop.workspace.pairing import distance, least, pair_line

_INPUTS = ("input_ids", "inputs_embeds", "pixel_values", "input_features", "input_values")
SIZE_KEYS = ("hidden_size", "n_embd", "d_model", "num_hidden_layers", "n_layer", "num_layers", "vocab_size")
_SHIPPED_IN = ("onnx", "openvino")
"""Where Optimum, transformers.js and sentence-transformers look for a folder's own exports."""
_IGNORED_KEYS = ("_name_or_path", "transformers_version", "torch_dtype", "dtype", "use_cache")
_SHARED_LINES = 0.1
"""The least share of sampled lines that an export must have in common with its source.

It is low because half of the lines are transposed, and quantizers rescale many of the rest.
"""
_LIKELIHOOD_MARGIN = 12.0
"""A difference in log-likelihood that rounding makes by chance less than once in 100,000 times."""
_SAME_BUT_ROUNDED = 2.0**-16
"""The error of bfloat16, as a share of the energy."""
_SIZE_RATIO = 1.4


class FolderOrigin(NamedTuple):
    sources: Sequence[PairingCandidate]
    note: str = ""

    @property
    def tied(self) -> bool:
        return len(self.sources) > 1


def find_origin(export: Export, folders: Sequence[PairingCandidate]) -> FolderOrigin | None:
    """Find the folder that an export was made from. None if it is unrelated to all of them."""
    main = export.files[0]
    home = max((each for each in folders if not distance(each, main)[0]), key=lambda each: each.folder, default=None)
    unknown = [each for each in folders if not (each.weights and _weights(export)) and _may_be_of(export, each)]
    kin = [home] if home and home in unknown else [each for each in folders if _is_kin(export, each)] or unknown
    if not (likeliest := _likeliest(export, kin)):
        return None
    if home and home in likeliest:
        return FolderOrigin([home])
    if home and home in kin:  # What a folder ships must be its own. It may also hold other models, with their exports.
        is_shipped = distance(home, main)[1] == 0 or main.folder[len(home.folder)] in _SHIPPED_IN
        if is_shipped or not (within := [each for each in likeliest if _holds(home, each)]):
            return FolderOrigin(
                [home], f"It lies in {home.name}, but its weights are nearer to those of {likeliest[0].name}."
            )
        likeliest = within
    nearest = least(likeliest, lambda each: _remoteness(each, main))
    return FolderOrigin([each for each in nearest if not any(_holds(other, each) for other in nearest)])


def stray_reason(model: PairingCandidate, folders: Sequence[PairingCandidate], is_alone: bool) -> str:
    """Why a file that looks like an export of one of these folders has no origin.

    Empty if it does not look like one.
    """
    inside = [each for each in folders if distance(each, model) in ((0, 0), (0, 1))]
    alike = [each for each in folders if is_alone and model.config and _types_agree(each.config, model.config)]
    if not (inside or alike) or not _is_named_as_exports_are([model]):
        return ""
    near = (inside or alike)[-1]
    doubt = f"it looks like an export, but has neither the weights nor the shapes of {near.name}"
    return f"{doubt}. To compare the two, add to paritop.toml: {pair_line(near, model)}"


def float_siblings(files: Sequence[PairingCandidate], taken: Collection[str]) -> Iterator[tuple[str, FolderOrigin]]:
    """Sources for GGUF files that have no folder: the most precise float file of the same model stands in for it.

    The files in `taken` have a source already.
    """
    floats = sorted((each for each in files if each.info and not each.info.precision.quantized), key=_fineness)
    roots = [
        each
        for at, each in enumerate(floats)
        if not any(_is_same_but_rounded(each, other) for other in floats[:at] if other.coarseness < each.coarseness)
    ]
    for file in (each for each in files if each.name not in taken):
        export, finer = Export((file,)), [each for each in roots if each.coarseness < file.coarseness or not file.info]
        kin = [each for each in finer if (_is_kin(export, each) if file.weights else each.folder == file.folder)]
        if tied := _nearest_and_finest(_likeliest(export, kin), file):
            yield file.name, FolderOrigin(tied)


def _nearest_and_finest(sources: list[PairingCandidate], file: PairingCandidate) -> list[PairingCandidate]:
    return least(sources, lambda each: (distance(each, file), each.coarseness))


def _fineness(file: PairingCandidate) -> tuple[int, str]:
    return file.coarseness, file.name


def _is_same_but_rounded(file: PairingCandidate, finer: PairingCandidate) -> bool:
    errors = _errors(Export((file,)), finer)
    return bool(len(errors) and errors.max() < _SAME_BUT_ROUNDED)


def _is_kin(export: Export, source: PairingCandidate) -> bool:
    """Whether the export has some of the source's weights, or else its architecture, as a wrong conversion would."""
    if not (weights := _weights(export)) or not source.weights:
        return False
    errors, config = _errors(export, source), export.files[0].config
    if len(errors) and np.mean(errors < 1) >= _SHARED_LINES:
        return True
    if not _types_agree(source.config, config):
        return False
    return bool(_sizes_agree(source.config, config)) or _has_shapes_of(weights.sizes, source.weights.sizes)


def _has_shapes_of(own: Array, source: Array) -> bool:
    """Whether two lists of kernel sizes fit one architecture: the same largest kernel, and a similar total of the rest.

    The largest is the token embedding, where there is one. It is left out of the total since some exports hold it
    twice.
    """
    if not len(source) or (largest := source.max()) not in own:
        return False
    others, its_others = (each[each != largest].sum() for each in (own, source))
    return bool(others <= _SIZE_RATIO * its_others and its_others <= _SIZE_RATIO * others)


def _may_be_of(export: Export, folder: PairingCandidate) -> bool:
    """Whether an export may come from a folder, judged without weights, for when those of either cannot be read."""
    main = export.files[0]
    if not _types_agree(folder.config, main.config) or _sizes_agree(folder.config, main.config) is False:
        return False
    if not any(each.info for each in export.files):
        is_claimed = bool(main.config) or not distance(folder, main)[0] or is_made_from_folders(FORMATS[main.format])
        return is_claimed and FORMATS[main.format].is_surely_model(main.name)
    inputs = (spec for each in export.files if each.info for spec in each.info.signatures[0].inputs)
    rows, named = max((spec.id_limit or 0 for spec in inputs), default=0), folder.config.get("vocab_size")
    return _is_named_as_exports_are(export.files) and not (rows and isinstance(named, int) and abs(rows - named) > 256)


def _is_named_as_exports_are(files: Sequence[PairingCandidate]) -> bool:
    specs = (spec for each in files if each.info for one in each.info.signatures for spec in one.inputs)
    return any(name in f"{spec.name} {spec.alias}" for spec in specs for name in _INPUTS)


def _types_agree(own: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return own.get("model_type") == other.get("model_type") or not (own.get("model_type") and other.get("model_type"))


def _sizes_agree(own: Mapping[str, Any], other: Mapping[str, Any]) -> bool | None:
    shared = [own[key] == other[key] for key in SIZE_KEYS if key in own and key in other]
    return all(shared) if shared[1:] else None


def _likeliest(export: Export, sources: Sequence[PairingCandidate]) -> list[PairingCandidate]:
    """The sources that the export's weights cannot tell from the best.

    Fine-tunes differ far less than 4-bit rounding.
    """
    weights = _weights(export)
    scores = {each: weights.log_likelihood(_errors(export, each)) if weights else 0 for each in sources}
    return [each for each in sources if scores[each] >= max(scores.values()) - _LIKELIHOOD_MARGIN]


def _remoteness(folder: PairingCandidate, file: PairingCandidate) -> tuple[int, int]:
    keys = (folder.config.keys() & file.config.keys()).difference(_IGNORED_KEYS)
    return distance(folder, file)[1], sum(folder.config[key] != file.config[key] for key in keys)


def _holds(outer: PairingCandidate, inner: PairingCandidate) -> bool:
    """Whether `inner` lies within `outer`'s folder, as a checkpoint does within a finished model's."""
    return outer is not inner and not distance(outer, inner)[0]


def _weights(export: Export) -> WeightSample | None:
    return _joined(tuple(each.weights for each in export.files if each.weights))


def _errors(export: Export, source: PairingCandidate) -> Array:
    return _errors_between(_weights(export), source.weights)


@lru_cache(64)
def _joined(samples: tuple[WeightSample, ...]) -> WeightSample | None:
    return WeightSample.joined(samples) if any(len(each.sizes) for each in samples) else None


@lru_cache(256)
def _errors_between(own: WeightSample | None, source: WeightSample | None) -> Array:
    return own.errors(source) if own and source else np.ones(len(own.lines) if own else 0)
