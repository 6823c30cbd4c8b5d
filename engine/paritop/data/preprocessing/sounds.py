"""A sound as the input of a model: a waveform, Whisper's log-mel features, or any that transformers computes."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from paritop.core.layouts import show_shape
from paritop.core.tensors import Array, Tensors
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import Choice, FedSample, Feeder, FeedRequest, InputSlot
from paritop.data.preprocessing.processor_outputs import as_input, misfit_of, refusing_samples, slots_by_name
from paritop.data.processors.processor import Processor

USUAL_RATE = 16000
MAX_SECONDS = 30
_WHISPER, _WAVEFORM = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"
_TRIAL_SECONDS = (1, 2)


def sound_feeder(request: FeedRequest) -> Feeder:
    processor = request.card.sound_processor
    slot = next((each for each in request.slots if each.is_float and each.dims and "mask" not in each.words), None)
    masks = [each for each in request.slots if "mask" in each.words]
    if slot and processor and not _is_plain(processor, bool(masks)):
        return _by_processor(request, processor, slot, masks)
    config, extractor = (processor.settings, processor.name) if processor else ({}, "")
    long_axes = (
        [axis for axis, dim in enumerate(slot.dims) if dim != 1 and (axis or len(slot.dims) == 1)] if slot else []
    )
    if slot is None or len(long_axes) != 1 + (extractor == _WHISPER):
        raise request.misfit("If they take features, put preprocessor_config.json beside them, or save those as .npz")
    own_rate = config.get("sampling_rate", USUAL_RATE)
    rate = request.options.sample_rate or own_rate
    chunk = config.get("chunk_length", MAX_SECONDS) * own_rate
    length = chunk if extractor == _WHISPER else slot.dims[long_axes[0]]
    normalises = config.get(
        "do_normalize", extractor != _WHISPER and bool(extractor or (processor and processor.model_type))
    )
    rates = {each.name: each for each in request.slots if not each.is_float and each.specs[0].is_selector}

    def read(item: DataItem) -> FedSample:
        wave = _read(item, rate)[: length if isinstance(length, int) else None]
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if normalises else wave
        padded = np.pad(wave, (0, length - len(wave))) if isinstance(length, int) else wave
        shape = [-1 if axis in long_axes else 1 for axis in range(len(slot.dims))]
        values = _log_mel(padded, own_rate, config)[None] if extractor == _WHISPER else padded.reshape(shape)
        kept = (np.arange(len(padded)) < len(wave))[None].astype(np.int64)
        tensors = {slot.name: values} | {each.name: kept for each in masks}
        tensors = {name: np.repeat(each, slot.batch, axis=0) for name, each in tensors.items()}
        return FedSample(tensors | {name: np.full([1] * len(each.dims), rate) for name, each in rates.items()})

    if processor and extractor == _WHISPER:
        features = {"input_features": _log_mel(np.zeros(chunk), own_rate, config)[None]}
        if misfit := misfit_of(features, {"input_features": slot}):
            raise processor.unusable(misfit, "Put the source's own file there")
    origin = processor.file if processor and (extractor or "sampling_rate" in config) else ""
    steps = [
        f"mono at {rate} Hz"
        + " (a guess: set `sample_rate` in paritop.toml)" * (not (origin or request.options.sample_rate)),
        f"cut or padded to {length / rate:.3g} s" if isinstance(length, int) else f"at most {MAX_SECONDS} s",
        *["zero mean and unit variance"] * bool(normalises),
        *[f"Whisper's {config.get('feature_size', 80)} log-mel features"] * (extractor == _WHISPER),
    ]
    return Feeder(
        inputs=[slot.name, *(each.name for each in masks), *rates],
        description=", ".join(steps) + _origin_text(request, origin),
        read=read,
        choice=_choice(request, origin),
        chosen_shape="" if isinstance(length, int) else _chosen_length(slot),
        has_one_shape=isinstance(length, int),
    )


def _is_plain(processor: Processor, has_mask: bool) -> bool:
    """Whether the code here is known to equal this feature extractor, so that transformers need not start."""
    settings = processor.settings
    if processor.has_own_code or settings.get("padding_value") or settings.get("padding_side", "right") != "right":
        return False
    if processor.name == _WHISPER:
        return not (has_mask or settings.get("dither") or settings.get("do_normalize"))
    is_waveform = settings.get("feature_size", 1) == 1
    return is_waveform and (
        processor.name == _WAVEFORM or (not processor.name and processor.model_type in ("", "wav2vec2"))
    )


def _by_processor(request: FeedRequest, processor: Processor, slot: InputSlot, masks: list[InputSlot]) -> Feeder:
    loaded = processor.load()
    own_rate = int(loaded.settings.get("sampling_rate") or USUAL_RATE)
    rate = request.options.sample_rate or own_rate
    asks_for_mask = any("attention_mask" in each.words for each in masks)
    arguments = {"sampling_rate": own_rate} | ({"return_attention_mask": True} if asks_for_mask else {})
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, max(_TRIAL_SECONDS) * rate).astype(np.float32)
    short, long = (processor.trial(noise[: seconds * rate], **arguments) for seconds in _TRIAL_SECONDS)
    slots = slots_by_name(short, request.slots)
    if slot not in slots.values() and (floats := [name for name in short if short[name].dtype.kind == "f"]):
        slots[floats[0]] = slot

    def to_length(outputs: Tensors) -> Tensors:
        """An axis that grows with the sound is cut or padded with zeros, where the input fixes it."""
        found = {name: outputs[name] for name in slots}
        for name, each in slots.items():
            for axis, dim in enumerate(each.dims if len(each.dims) == found[name].ndim else ()):
                if isinstance(dim, int) and short[name].shape[axis] != long[name].shape[axis]:
                    cut = np.moveaxis(found[name], axis, 0)[:dim]
                    found[name] = np.moveaxis(np.pad(cut, [(0, dim - len(cut))] + [(0, 0)] * (cut.ndim - 1)), 0, axis)
        return found

    if misfit := misfit_of(example := to_length(short), slots) or "it gives no features" * (slot not in slots.values()):
        raise processor.unusable(misfit, "Put the source's own file there")

    def read(item: DataItem) -> FedSample:
        with refusing_samples(processor):
            outputs = to_length(processor.run(_read(item, rate), **arguments))
        return FedSample({each.name: as_input(outputs[name], each) for name, each in slots.items()})

    shapes = ", ".join(f"{name} of {show_shape(each.shape)}" for name, each in example.items())
    return Feeder(
        inputs=[each.name for each in slots.values()],
        description=f"mono at {rate} Hz, at most {MAX_SECONDS} s; 1 s gives {shapes}"
        + _origin_text(request, loaded.origin),
        read=read,
        choice=_choice(request, loaded.origin),
    )


def _origin_text(request: FeedRequest, origin: str) -> str:
    origins = [origin] * bool(origin) + ["the rate is from paritop.toml"] * bool(request.options.sample_rate)
    return f" ({'; '.join(origins)})" if origins else ""


def _choice(request: FeedRequest, origin: str) -> Choice:
    if rate := request.options.sample_rate:
        return Choice(f"You set `sample_rate` to {rate}. Check that the source was trained at that rate")
    if origin:
        return Choice(f"The sound was preprocessed by {origin}. Check that this file is the source's own")
    words = f"paritop guessed that the source takes a plain waveform at {USUAL_RATE} Hz"
    step = "Set `sample_rate` in paritop.toml, or put its preprocessor_config.json beside it"
    return Choice(f"{words}. {step}", is_paritops=True, is_blind=True)


def _chosen_length(slot: InputSlot) -> str:
    step = "Set its `shape` under `inputs` in paritop.toml"
    return f"paritop fed each sound at its own length, since {slot.name} leaves that open. {step}"


def _read(item: DataItem, rate: int) -> Array:
    import soundfile
    import soxr

    path = item.content
    assert isinstance(path, Path)
    try:
        if not path.is_file():
            raise UnreadableSampleError(f"{path.name} does not exist")
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            wave, own_rate = file.read(MAX_SECONDS * file.samplerate, "float32", True).mean(axis=1), file.samplerate
    except (OSError, soundfile.SoundFileError):
        raise UnreadableSampleError("it cannot be read as sound") from None
    if not wave.size:
        raise UnreadableSampleError("it holds no sound")
    return np.asarray(wave if own_rate == rate else soxr.resample(wave, own_rate, rate))


def _log_mel(wave: Array, rate: int, config: Mapping[str, Any]) -> Array:
    sizes = config.get("n_fft", 400), config.get("hop_length", 160), config.get("feature_size", 80)
    logs = np.log10(np.maximum(mel_power(wave, rate, *sizes)[:, :-1], 1e-10))
    return np.asarray((np.maximum(logs, logs.max() - 8) + 4) / 4, np.float32)


def mel_power(wave: Array, rate: int, window: int, hop: int, bands: int) -> Array:
    """The mel power spectrogram, as [bands, frames]."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, window // 2, "reflect"), window)[::hop]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    return np.asarray(_mel_filters(rate, window, bands) @ power.T)


@cache
def _mel_filters(rate: int, window: int, count: int) -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(window, 1 / rate)
    triangles = [np.interp(bins, edges[at : at + 3], [0, 1, 0]) for at in range(count)]
    return np.asarray(np.stack(triangles) * (2 / (edges[2:] - edges[:-2]))[:, None])
