"""A voice: it works out how long each sound lasts, draws noise, and is compared by its spectra."""

import numpy as np
import pytest

from configured import expect, only
from data.support import run, with_data
from paritop.core.waveforms import is_waveform
from paritop.tasks.voice import aligned_distances
from tiny import write

VOICE = """(int64[1,n] phonemes, float[1] pace) => (float[1,samples] sound) {{
    lasts = Gather(durations, phonemes) {rounded} paced = Mul(kept, pace) frames = Ceil(paced)
    ends = CumSum(frames, one) total = ReduceSum<keepdims=0>(frames) count = Mul(total, hop)
    ticks = Range(zero, count, step) at = Div(ticks, hop) column = Unsqueeze(at, last)
    is_past = GreaterOrEqual(column, ends) past = Cast<to=7>(is_past) which = ReduceSum<keepdims=0>(past, last)
    spoken = Gather<axis=1>(phonemes, which) pitch = Gather(pitches, spoken) phase = CumSum(pitch, one)
    tone = Sin(phase) [hiss] drawn = RandomNormalLike<scale={hiss}>(tone) both = Add(tone, drawn)
    [shape] sound = {shape}(both)
}}"""
HALF = "narrow = Cast<to=10>(lasts) kept = Cast<to=1>(narrow)"


def voice(path, rounded="kept = Identity(lasts)", hiss=0.01, shape="Tanh"):
    """The first phoneme lasts a hair over 4 frames, and in float16 exactly 4."""
    durations = np.array([4.001, 5.5, 6.5, 7.5, 8.5, 9.5], np.float32)
    constants = {"one": 1, "last": [-1], "hop": 256.0, "zero": 0.0, "step": 1.0}
    pitches = np.linspace(0.05, 0.5, 6, dtype=np.float32)
    return write(path, VOICE.format(**locals()), durations=durations, pitches=pitches, **constants)


def test_a_voice_that_draws_noise_passes_with_no_data(tmp_path):
    voice(tmp_path / "voice.onnx"), voice(tmp_path / "voice_opt.onnx")
    result = only(tmp_path)
    assert (result.verdict, result.headline, result.untested) == ("pass", "exact", ())
    assert any("the same noise" in note for note in result.notes)


@pytest.mark.parametrize("fault", [{"hiss": 0.1}, {"shape": "Softsign"}, {"rounded": "kept = Add(lasts, step)"}])
@pytest.mark.parametrize("rounded", [{}, {"rounded": HALF}])
def test_a_fault_in_a_voice_fails(tmp_path, fault, rounded):
    voice(tmp_path / "voice.onnx"), voice(tmp_path / "voice_opt.onnx", **rounded | fault)
    expect(only(tmp_path), "fail")


def test_a_length_that_rounding_changes_is_judged_by_the_spectra(tmp_path):
    models = voice(tmp_path / "voice.onnx"), voice(tmp_path / "voice_fp16.onnx", HALF)
    sentences = np.array([[1, 0, *np.random.default_rng(n).integers(1, 6, 10)] for n in range(4)])
    np.savez(tmp_path / "sentences.npz", phonemes=sentences, pace=np.ones((4, 1), np.float32))
    result = with_data(tmp_path, "sentences.npz")
    lengths = [[run(each, phonemes=[row], pace=np.ones(1, "f"))[0].size for each in models] for row in sentences]
    assert (result.verdict, result.task.kind, result.first_divergence) == ("pass", "voice", None), result.message
    assert result.task.figures["length_change"] == pytest.approx(min(b / a - 1 for a, b in lengths)) != 0


def test_frames_are_compared_with_their_counterparts_after_a_pause_grows():
    frames = np.random.default_rng(0).normal(0, 10, (50, 8))
    assert aligned_distances(frames, np.insert(frames, 20, frames[20], axis=0)).max() == 0
    assert aligned_distances(frames, frames + 3) == pytest.approx(np.full(50, 3))


def test_an_embedding_and_probabilities_are_no_waveforms():
    noise = np.random.default_rng(0).normal(0, 0.1, (1, 4096))
    tone = np.sin(np.arange(4096) / 9)[None]
    assert [is_waveform(each) for each in (tone, tone[None], noise, tone**2, 9 * tone)] == [1, 1, 0, 0, 0]
