"""A sound as the input of a model: a waveform, or Whisper's log-mel features."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from paritop.core.tensors import Array
from paritop.data.data_set import DataItem, UnreadableSampleError
from paritop.data.preprocessing.feeder import FedSample, Feeder, FeedRequest
from paritop.errors import MismatchError

USUAL_RATE = 16000
MAX_SECONDS = 30
_WHISPER, _WAVEFORM = "WhisperFeatureExtractor", "Wav2Vec2FeatureExtractor"


def sound_feeder(request: FeedRequest) -> Feeder:
    config = request.card.preprocessor
    extractor = config.get("feature_extractor_type", "") if "sampling_rate" in config else ""
    if extractor not in ("", _WHISPER, _WAVEFORM):
        raise MismatchError(f"paritop does not compute the features of {extractor}. Save them as .npz, and give that")
    slot = next((each for each in request.slots if each.is_float and each.dims and "mask" not in each.words), None)
    long_axes = (
        [axis for axis, dim in enumerate(slot.dims) if dim != 1 and (axis or len(slot.dims) == 1)] if slot else []
    )
    if slot is None or len(long_axes) != 1 + (extractor == _WHISPER):
        raise request.misfit("If they take features, put preprocessor_config.json beside them, or save those as .npz")
    rate = request.options.sample_rate or config.get("sampling_rate", USUAL_RATE)
    length = config.get("n_samples", MAX_SECONDS * rate) if extractor == _WHISPER else slot.dims[long_axes[0]]
    normalises = extractor == _WAVEFORM and config.get("do_normalize", True)
    masks = [each.name for each in request.slots if "mask" in each.words and extractor != _WHISPER]
    rates = {each.name: each for each in request.slots if not each.is_float and each.specs[0].is_selector}

    def read(item: DataItem) -> FedSample:
        assert isinstance(item.content, Path)
        wave = _read(item.content, rate)[: length if isinstance(length, int) else None]
        wave = (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if normalises else wave
        padded = np.pad(wave, (0, length - len(wave))) if isinstance(length, int) else wave
        shape = [-1 if axis in long_axes else 1 for axis in range(len(slot.dims))]
        values = _log_mel(padded, rate, config)[None] if extractor == _WHISPER else padded.reshape(shape)
        tensors = {slot.name: values} | dict.fromkeys(
            masks, (np.arange(len(padded)) < len(wave))[None].astype(np.int64)
        )
        tensors = {name: np.repeat(each, slot.batch, axis=0) for name, each in tensors.items()}
        return FedSample(tensors | {name: np.full([1] * len(each.dims), rate) for name, each in rates.items()})

    known = request.options.sample_rate or "sampling_rate" in config
    steps = [
        f"mono at {rate} Hz" + (" (a guess: set `sample_rate` in paritop.toml)" if not known else ""),
        f"cut or padded to {length / rate:.3g} s" if isinstance(length, int) else f"at most {MAX_SECONDS} s",
        *["zero mean and unit variance (preprocessor_config.json)"] * normalises,
        *(["Whisper's log-mel features (preprocessor_config.json)"] if extractor == _WHISPER else []),
    ]
    return Feeder(inputs=[slot.name, *masks, *rates], description=", ".join(steps), read=read)


def _read(path: Path, rate: int) -> Array:
    import soundfile
    import soxr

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
    window, hop = config.get("n_fft", 400), config.get("hop_length", 160)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, window // 2, "reflect"), window)[::hop][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    logs = np.log10(np.maximum(_mel_filters(rate, window, config.get("feature_size", 80)) @ power.T, 1e-10))
    return np.asarray((np.maximum(logs, logs.max() - 8) + 4) / 4, np.float32)


@cache
def _mel_filters(rate: int, window: int, count: int) -> Array:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(rate / 2000) / step, count + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(window, 1 / rate)
    triangles = [np.interp(bins, edges[at : at + 3], [0, 1, 0]) for at in range(count)]
    return np.asarray(np.stack(triangles) * (2 / (edges[2:] - edges[:-2]))[:, None])
