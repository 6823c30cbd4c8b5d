"""The numbers that decide a verdict, each with its reason. docs/verdicts.md explains how they work together."""

from paritop.core.graph import NumberType
from paritop.core.model import Precision

# Are the conversion's constants the source's?

ROUNDING_SLACK = 1.2
"""A constant may be this many half steps off, since its scale is rounded too, or it was float16 before."""
FLOAT16_LIMITS = (1e-7, 1e4, 65504.0)
"""Converters move a constant that float16 cannot hold to one of these: its least, a round cap, and its greatest."""
REWRITE_FACTOR = 3.0
"""A rewrite on purpose, such as GPTQ or bias correction, errs by up to this many times what plain rounding does."""
DEVIATIONS_IN_RANGE = 16
"""A calibrated range spans about so many standard deviations of a channel, since it holds the peaks of the widest."""
OUTLIER_SHARE = 0.01
"""Quantizers cut off this share of a kernel's largest weights at most, to make its step finer."""
FOLDING_ROUNDOFF = 2.0**-21
"""A float32 that a converter has worked out in a few steps may be off by this share of its size."""
STANDARD_ERRORS = 4
"""Rounding may seem to scale a kernel by so many of them. More than that is a factor."""
DISTINCT_VALUES = 16
"""Two constants that share so many different values do not do so by chance."""

# Is its graph the source's, and do the target's kernels compute that graph?

FP32_ROUNDOFF = 1e-5
"""A hundred times that of one operation: sums are long, and runtimes approximate their transcendental functions."""
JITTER = 3e-7
"""Each module of a decoder is moved by this share, about float32's error in a long sum, to see what that grows to."""
CANCELLATION = 0.1
"""A sum whose terms cancel keeps their rounding. It is allowed this share of what a typical element is."""
CURVE_ERROR = 5e-7
"""Runtimes approximate sigmoid, tanh, erf and exp to an absolute error, however small the result."""
KERNEL_ROUNDOFF = {NumberType.FP32: FP32_ROUNDOFF, NumberType.FP16: 2.0**-7}
COARSE_KERNEL_ROUNDOFF = 0.1
"""Kernels may sum in float16, and integer ones use tables and fixed point, so only a gross error contradicts them."""
ROUNDING_STEPS = 1.5
"""A quantized result may be so many steps off, since integer kernels round twice."""
POOLED_SLACK = 1.5
"""How far the error of very many elements may exceed their allowance. Fewer elements get more room, for chance."""
ELEMENT_SLACK = 6.0
"""How far one element of very many may exceed it."""
LEAST_SLICE = 8
"""A channel or a row of fewer elements is not judged on its own scale."""
SAME_TENSOR_DB = 60.0
"""Two tensors that agree so well are counterparts, and two that agree less have been moved by something."""
ALIKE_DB = 20.0
"""Behind a difference, two tensors that agree so well and have no better match are tried as counterparts."""
BEYOND_CHANCE_DB = 20.0
"""An error that changes tenfold has not done so by chance."""
WORSE_DB = 10.0
"""An input or a run that does this much worse than the others needs an explanation."""
IGNORED_WITHIN = 3
"""A converter may drop what changes nothing this many operators on, such as a shift before a softmax."""

# What does its rounding cost?

COST_LIMIT_DB = 18.0
"""What the rounding of faithful operators may cost."""
RUINOUS_DB = 12.0
"""No task survives less."""
EXACT_DB, EXACT_PART_DB = 100.0, 80.0
"""Outputs that agree this well, as a whole and in each part, differ by float32's own rounding alone."""
CHANNEL_SLACK_DB, ELEMENT_SLACK_DB = 10.0, 20.0
"""How much worse than the limit on a whole output one channel and one element may be."""
RANGE_OVERFLOW = 2.0
"""New inputs go somewhat beyond any calibrated range. One that is wrong is overflowed this many times further."""
COARSE_STEP = 0.25
"""A quantization step above this cannot hold a probability, however small the ones seen so far."""
KINDS_APART = 20.0
"""Channels this many times smaller than the next larger one are quantities of another kind, as scores beside pixels."""
ENOUGH_VALUES = 32
"""Fewer values than this may be small, or alike, by chance."""
NEGLIGIBLE_CHANNEL = 0.02
"""No channel is held to a scale below this share of 1, or of the whole tensor if that is smaller."""
HEAD_REACH = 10.0
"""A model's last operators are tested on values up to this. A sigmoid is flat beyond it."""
LEAST_RESPONSE_DB = 3.0
"""How far an output's change from sample to sample must stand above the error's. A constant part flatters the rest."""
DATA_TOO_WIDE, DATA_TOO_NARROW = 3.0, 1 / 32
"""The user's data is preprocessed in another way if its range is this many times the calibrated one."""
CALIBRATED_SHARE = 2 / 3
"""Of the range that a source takes, a calibration on real pictures covers at least this much."""
NORM_MISFIT = 0.7
"""Pictures that are preprocessed rightly bring a first batch norm within a factor of two of its statistics."""
SOME_CUT_OFF, MOSTLY_CUT_OFF = 0.05, 0.5
"""Wide data is doubted only if this share is cut off, since a few outliers are usual. Any data is if most of it is."""

# What does the task lose?

CHANCE = 0.05
"""A loss that chance gives more often than this fails nothing. The figures, and again the classes, share it."""
CLASS_SLACK = 0.15
"""One class's agreement may lie this far below the limit on the whole, since some classes are harder than others."""
NEAR_TIE = 0.1
"""The source barely prefers an answer that leads by less than this share of a winner's usual lead over the median."""
NEIGHBOUR_TIE = 0.03
"""The same for the distances of an embedding's neighbours. Noise at `COST_LIMIT_DB` then changes about 5%."""
COIN_TOSS, NEAR_TIES_LOST = 0.5, 0.75
"""Noise turns up to half of the near ties. A class may lose more of them, since rounded weights shift it a little."""
ALIKE_SPECTRA_DB = 6.0
"""Two frames of a voice are alike if their mel spectra are this near, as an RMS over the bands."""
LENGTH_SLACK = 0.1
"""A voice rounds each sound's duration to whole frames. In int8, Piper's sentences change by up to 4%."""
SMALL_SHARE, SPECK_PIXELS = 0.005, 4
"""A class or a region with under this share of the pixels is judged on its own. A speck is not a region."""

# What does a decoder lose? The figures are llama.cpp's for Llama 3 8B, in tools/perplexity/README.md.

KL_LIMIT = 0.15
"""Q4_K_M has 0.031, Q4_0 0.072 and Q3_K_M 0.10, with 3 to 11% more perplexity. Q3_K_S has 0.2, and adds a fifth."""
RUINOUS_KL = 1.0
"""What the source would write is then e times less likely at every token. Q2_K has 0.45, and IQ1_M 1.4."""
UNSEEN_KL = 0.01
"""Where operators cannot be seen. Q8_0 has 0.0014 and Q6_K 0.0055, and a wrong base of RoPE can have only 0.076."""
ENOUGH_TOKENS = 20
"""One token can have ten times the mean, so fewer on the cache are allowed as much in sum as this many."""
CHANCE_WER, COMPETENT_WER = 0.9, 0.5
"""The commonest words match in any two texts. A source that hears half of the words gets the sound that it expects."""

# Where operators cannot be seen

LIMITS_DB = dict.fromkeys(Precision, 22.0) | {
    Precision.FP32: 90.0,
    Precision.FP16: 40.0,
    Precision.BF16: 40.0,
    Precision.INT16: 40.0,
    Precision.INT8: 15.0,
    Precision.INT4: 15.0,
}
"""Each lies between the faithful and the faulty conversions in docs/verdicts.md."""
RESPONSE_DB = {Precision.FP32: 25.0, Precision.FP16: 12.0, Precision.BF16: 12.0, Precision.INT16: 12.0}
"""In place of `LEAST_RESPONSE_DB`, since the outputs are then all that there is."""
INPUT_ROUNDOFF = {Precision.FP32: FP32_ROUNDOFF, Precision.FP16: 2.0**-9}
COARSE_INPUT_ROUNDOFF = 2.0**-6
"""By how much a source's inputs are moved, to see how much it magnifies rounding."""
SAME_AS_HOST_DB = {Precision.FP32: LIMITS_DB[Precision.FP32], Precision.FP16: 50.0}
"""A target that agrees so well with the host shares its proof. One that quantizes for itself rounds too much."""
NO_WORSE_DB = 6.0
"""Other kernels may double the error of the host's."""
DECODER_STEP_SLACK_DB = 30.0
"""How far below its limit a float32 decoder may drift on its own cache. Its KL divergence is too small to show that."""


def stress_slack(precision: Precision) -> float:
    """How much worse than the limit the sample of very large inputs may be. It may be far from what a model is for."""
    return 60.0 if precision is Precision.FP32 else 20.0
