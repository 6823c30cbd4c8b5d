"""The numbers that decide a verdict, each with its reason. docs/verdicts.md explains how they work together."""

from paritop.core.graph import NumberType
from paritop.core.model import Precision

# Are the conversion's constants the source's?

ROUNDING_SLACK = 1.2
"""A constant may be this many half steps off, since its scale is rounded too, or it was float16 before."""
FLOAT16_LIMITS = (1e-7, 1e4, 65504.0)
"""What converters clamp a constant to for float16: about its least value, a round cap, and its greatest."""
REWRITE_FACTOR = 3.0
"""A constant that was tuned, as by GPTQ or bias correction, may have this many times plain rounding's error."""
DEVIATIONS_IN_RANGE = 16
"""A calibrated range spans about this many standard deviations of a channel, since it fits the widest's peaks."""
OUTLIER_SHARE = 0.01
"""Quantizers clip at most this share of a kernel's weights, the largest ones, to make its step finer."""
FOLDING_ROUNDOFF = 2.0**-21
"""The relative error allowed to a float32 constant that a converter has computed, as by folding a norm."""
STANDARD_ERRORS = 4
"""How many standard errors an estimate may be off by chance, such as the factor fitted to a rounded kernel."""
DISTINCT_VALUES = 16
"""Two constants that have this many distinct values in common are not alike by chance."""

# Is its graph the source's, and do the target's kernels compute that graph?

FP32_ROUNDOFF = 1e-5
"""The relative error allowed to a float32 operator, about a hundred times that of one operation.

Sums are long, and runtimes approximate their transcendental functions.
"""
JITTER = 1.5e-7
"""The relative noise added to each module of a decoder, to see how rounding grows.

It is about float32's error in a long sum.
"""
CANCELLATION = 0.1
"""A sum may also be off by this share of a typical element's allowance, since terms that cancel leave their error."""
CURVE_ERROR = 5e-7
"""The absolute error allowed to sigmoid, tanh, erf and exp, which runtimes approximate, however small the result."""
KERNEL_ROUNDOFF = {NumberType.FP32: FP32_ROUNDOFF, NumberType.FP16: 2.0**-7}
COARSE_KERNEL_ROUNDOFF = 0.1
"""The relative error allowed to a kernel, by its arithmetic.

It is wide, since kernels may sum in float16, and integer ones use lookup tables and fixed point.
"""
ROUNDING_STEPS = 1.5
"""A quantized result may be this many steps off, since integer kernels round twice."""
POOLED_SLACK = 1.5
"""The factor by which the RMS error of many elements may exceed their allowance. Fewer get more, for chance."""
ELEMENT_SLACK = 6.0
"""The factor by which a single element's error may exceed its allowance."""
LEAST_SLICE = 8
"""A channel or a row with fewer elements than this is not judged on its own scale."""
SAME_TENSOR_DB = 60.0
"""Two tensors that agree this well are counterparts. If counterparts agree less, something has changed one."""
ALIKE_DB = 20.0
"""Downstream of a difference, two tensors that agree this well and have no better match are tried as counterparts."""
BEYOND_CHANCE_DB = 20.0
"""A change in an error of this much, which is tenfold, is not chance."""
WORSE_DB = 10.0
"""An input or a run that does this much worse than the others needs an explanation."""
IGNORED_WITHIN = 3
"""A converter may drop what has no effect within this many operators, such as a shift before a softmax."""

# What does its rounding cost?

COST_LIMIT_DB = 18.0
"""The least signal-to-noise ratio that an output must keep if all its operators are faithful."""
RUINOUS_DB = 12.0
"""The signal-to-noise ratio below which an output is of no use for any task."""
EXACT_DB, EXACT_PART_DB = 100.0, 80.0
"""Outputs that agree this well, as a whole and in each part, differ by float32's own rounding alone."""
CHANNEL_SLACK_DB, ELEMENT_SLACK_DB = 10.0, 20.0
"""How much worse than the limit on a whole output one channel and one element may be."""
RANGE_OVERFLOW = 2.0
"""A range is too narrow if a tensor needs this many times its width. New inputs exceed any range somewhat."""
COARSE_STEP = 0.25
"""A quantization step above this cannot hold a probability, however small the ones seen so far."""
KINDS_APART = 20.0
"""Channels this many times smaller than the next larger one hold another quantity, as scores beside pixels do."""
ENOUGH_VALUES = 32
"""Fewer values than this may be small, or alike, by chance."""
NEGLIGIBLE_CHANNEL = 0.02
"""No channel is held to a scale below this share of 1, or of the whole tensor if that is smaller."""
HEAD_REACH = 10.0
"""A model's head is tested on values up to this magnitude. A sigmoid is flat beyond it."""
LEAST_RESPONSE_DB = 3.0
"""How far an output's change between samples must exceed that of its error.

A large constant part would otherwise inflate the signal-to-noise ratio.
"""
DATA_TOO_WIDE, DATA_TOO_NARROW = 3.0, 1 / 32
"""Data whose range is over or under these multiples of the calibrated one was preprocessed in another way."""
CALIBRATED_SHARE = 2 / 3
"""A calibration on real pictures covers at least this share of the range that the source takes."""
NORM_MISFIT = 0.7
"""The largest `FirstNorm.misfit` of pictures that are preprocessed rightly. It is a factor of about two."""
SOME_CUT_OFF, MOSTLY_CUT_OFF = 0.05, 0.5
"""Shares of the data that a calibrated range clips.

Data that is too wide is doubted only from the first on, since a few outliers are usual. Any data is doubted from the
second on.
"""

# What does the task lose?

CHANCE = 0.05
"""The significance level for failing a task. It is split among the overall figures, and again among the classes."""
CLASS_SLACK = 0.15
"""One class's agreement may lie this far below the limit on the whole, since some classes are harder than others."""
NEAR_TIE = 0.1
"""An answer is a near tie if it leads by less than this share of a winner's usual lead over the median."""
NEIGHBOUR_TIE = 0.03
"""As `NEAR_TIE`, for the distances to an embedding's neighbours. Noise at `COST_LIMIT_DB` then changes about 5%."""
COIN_TOSS, NEAR_TIES_LOST = 0.5, 0.75
"""The shares of near ties that noise flips, and that a class may lose, since rounded weights also bias it a little."""
ALIKE_SPECTRA_DB = 6.0
"""Two frames of a voice are alike if their mel spectra are this near, as an RMS over the bands."""
LENGTH_SLACK = 0.1
"""The share by which speech may differ in length, since a voice rounds each sound's duration to whole frames.

In int8, Piper's sentences change by up to 4%.
"""
SMALL_SHARE, SPECK_PIXELS = 0.005, 4
"""A class or region with under `SMALL_SHARE` of the pixels is judged on its own. A speck is too small for a region."""

# What does a decoder lose? The figures are llama.cpp's for Llama 3 8B, in tools/perplexity/README.md.

KL_LIMIT = 0.15
"""The highest KL divergence with which a faithful decoder passes.

Q4_K_M has 0.031, Q4_0 0.072 and Q3_K_M 0.10, with 3 to 11% more perplexity. Q3_K_S has 0.2, and 20% more.
"""
RUINOUS_KL = 1.0
"""The KL divergence above which a decoder fails.

The source's text is then e times less likely at every token. Q2_K has 0.45, and IQ1_M 1.4.
"""
UNSEEN_KL = 0.01
"""The highest KL divergence that passes if the operators cannot be tested.

Q8_0 has 0.0014 and Q6_K 0.0055, and a wrong base of RoPE can have as little as 0.076.
"""
ENOUGH_TOKENS = 20
"""Fewer steps on the cache may have the total KL of this many, since one token can have ten times the mean."""
WER_DOUBT = 0.1
"""Where the transcripts differ, an equal word error rate counts only if the data rules out a loss of this share."""
CHANCE_WER, COMPETENT_WER = 0.9, 0.5
"""The word error rates of unrelated texts, and of a source that gets the sound which it expects.

The first is under 1, since any two texts share the commonest words.
"""

# Where operators cannot be seen

LIMITS_DB = dict.fromkeys(Precision, 22.0) | {
    Precision.FP32: 90.0,
    Precision.FP16: 40.0,
    Precision.BF16: 40.0,
    Precision.INT16: 40.0,
    Precision.INT8: 15.0,
    Precision.INT4: 15.0,
}
"""The least signal-to-noise ratio, by precision.

Each lies between the faithful and the faulty conversions in docs/verdicts.md.
"""
RESPONSE_DB = {Precision.FP32: 25.0, Precision.FP16: 12.0, Precision.BF16: 12.0, Precision.INT16: 12.0}
"""Stricter limits in place of `LEAST_RESPONSE_DB`, since the outputs are then the only evidence."""
INPUT_ROUNDOFF = {Precision.FP32: FP32_ROUNDOFF, Precision.FP16: 2.0**-9}
COARSE_INPUT_ROUNDOFF = 2.0**-6
"""The relative noise added to a source's inputs, to measure how much it magnifies rounding."""
SAME_AS_HOST_DB = {Precision.FP32: LIMITS_DB[Precision.FP32], Precision.FP16: 50.0}
"""A target whose outputs agree this well with the host's inherits the host's tests of the operators.

A target that quantizes the model itself has no entry, since it rounds too much.
"""
NO_WORSE_DB = 6.0
"""How much lower than the host's a target's figure may be, since other kernels may double the error."""
DECODER_STEP_SLACK_DB = 30.0
"""How far below its limit a float32 decoder may drift on its own cache. Its KL divergence is too small to show that."""


def stress_slack(precision: Precision) -> float:
    """How many dB below the limit the stress sample may be. Its very large values may be far from any real input."""
    return 60.0 if precision is Precision.FP32 else 20.0
