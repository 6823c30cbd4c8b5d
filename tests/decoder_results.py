"""Results of language models, as a check gives them."""

import math
from dataclasses import replace

from paritop.frontend import STEP_INPUTS
from paritop.results import (
    ChangedSample,
    Divergence,
    InputMatch,
    Metrics,
    OutputResult,
    Result,
    TaskKind,
    TaskResult,
    Verdict,
    WrittenTexts,
    WrittenToken,
)

OTHER_FIGURES = {
    TaskKind.TRANSCRIPTION: {"source_wer": 0.417, "converted_wer": 1.25},
    TaskKind.VOICE: {"spectral_distance_db": 1.25, "length_change": -0.031},
}
_ERRORS = dict.fromkeys(
    ("max_abs", "mean_abs", "std_abs", "max_rel", "rmse", "byte_rmse", "cosine", "top1", "top5"), 0.5
)
_COUNTS = dict.fromkeys(("nan_source", "nan_converted", "inf_source", "inf_converted"), 0)
_KL = (0.01, 0.02, 0.3, 0.05, 0.0, 0.1, 0.04, 0.02)


def sample(prompt, *texts, reference=""):
    """A bar parts a text's tokens, of which all but the first differ."""
    source, converted = (
        tuple(WrittenToken(text=token, differs=at > 0) for at, token in enumerate(text.split("|"))) for text in texts
    )
    written = WrittenTexts(source=source, converted=converted, reference=reference, kl=_KL, prompt_tokens=5)
    return ChangedSample(sample="passage 1", source=texts[0], converted=texts[1], text=prompt, written=written)


def decoder(name, kl, megabytes, same_top=0.87, speed=60.0, changed=(), snr_db=12.0):
    figures = {"kl": kl, "same_top": same_top, "source_perplexity": 20.0, "converted_perplexity": 20 * math.exp(kl)}
    figures |= {"source_tokens_per_second": 25.0, "converted_tokens_per_second": speed}
    task = TaskResult(
        kind=TaskKind.GENERATION,
        samples=4,
        agreement=same_top,
        figures=figures,
        changed=changed,
        outputs=("logits",),
        kl_by_position=tuple(kl * each for each in _KL),
    )
    outcome = {"verdict": Verdict.PASS, "message": "", "headline": f"KL {kl:.2g}"}
    metrics = Metrics(**_ERRORS, **_COUNTS, snr_db=snr_db, worst=None)
    output = OutputResult(source="logits", converted="logits", shape=(1, 8, 99), match="", metrics=metrics, **outcome)
    inputs = tuple(
        InputMatch(source=each, converted=each, shape=(1,), match="by name", values="paritop's own passages")
        for each in ("input_ids", *STEP_INPUTS)
    )
    return Result(
        source="llama",
        converted=f"llama-{name}.gguf",
        samples=4,
        inputs=inputs,
        outputs=(output,),
        task=task,
        converted_bytes=megabytes * 10**6,
        latency_ms=900.0,
        **outcome,
    )


_WRONG = Divergence(source="q", converted="q", op="linear", node="n", confirmed=True, module="model.layers.7.self_attn")
LADDER = (
    decoder("F16", 3e-7, 270, 1.0),
    decoder("Q8_0", 0.0012, 145, 0.99),
    decoder("Q4_K_M", 0.046, 105),
    decoder("Q4_1", 0.13, 106, 0.88),
    decoder("Q2_K", 0.44, 88, 0.7),
    replace(decoder("old", 0.02, 92, 0.95), verdict=Verdict.FAIL, first_divergence=_WRONG),
)
