"""Holding the range that a conversion's input was calibrated for against what its source takes."""

from enum import Enum, auto

from paritop.data.preprocessing.picture_recipes import Basis, PictureRecipe, Span
from paritop.expected_inputs.first_norm import InputStatistics
from paritop.inputs.samples import InputPlan
from paritop.verdict import limits
from paritop.verdict.evidence import Miscalibration

_DEVIATIONS = 4
"""So many standard deviations hold most of an input's values."""
_CALIBRATE_AGAIN = "Calibrate it again, on inputs that are preprocessed as the source's are"
_SAY_WHICH = "Say what the source takes with --preprocessing"
_GIVE_DATA = "Give it your own inputs with --data"


class _Fit(Enum):
    FITS = auto()
    DOUBTFUL = auto()
    """Dark pictures would give such a range too."""
    FAR = auto()


def calibrated_span(plan: InputPlan) -> Span | None:
    """The input's calibrated range, if only the conversion has one and the user has not declared the input's values."""
    source, converted, rule = plan.input_mapping.source, plan.input_mapping.converted, plan.rule
    is_declared = rule is not None and bool(rule.distribution or rule.preprocesses)
    if not converted or is_declared or not source.dtype.startswith("float") or source.id_limit:
        return None
    return None if source.calibrated_range else converted.calibrated_range


def against_pictures(plan: InputPlan, span: Span, recipe: PictureRecipe, has_pictures: bool) -> Miscalibration | None:
    """Check a calibrated range against the source's preprocessing of pictures.

    `has_pictures` means that the user's pictures are fed by that recipe, so that their loss shows whether a doubt
    matters.
    """
    if recipe.basis is Basis.GUESS:
        message = f"{_calibrated(plan, span)}, and nothing says how the source's pictures are preprocessed"
        return Miscalibration(message=message, next_step=_SAY_WHICH)
    if (fit := _fit(recipe.span, span)) is _Fit.FITS:
        return None
    message = f"{_calibrated(plan, span)}, and the source takes {_words(recipe.span)}, going by {recipe.basis.value}"
    if any(_fit(rival, span) is _Fit.FITS for rival in recipe.rivals):
        message = f"{_calibrated(plan, span)}. That and {_words(recipe.span)} suit the source about as well"
        return Miscalibration(
            message=f"{message}, going by {recipe.basis.value}",
            next_step=f"{_SAY_WHICH}, or under `inputs` in paritop.toml",
        )
    is_fault = recipe.basis.is_certain and (has_pictures or fit is _Fit.FAR)
    step = _CALIBRATE_AGAIN if is_fault else _GIVE_DATA if recipe.basis is Basis.USER else _SAY_WHICH
    only_if_costly = has_pictures and fit is _Fit.DOUBTFUL
    return Miscalibration(message=message, next_step=step, is_fault=is_fault, only_if_costly=only_if_costly)


def against_unknown(plan: InputPlan, span: Span, why: str) -> Miscalibration:
    """The doubt for a source whose files describe preprocessing that paritop cannot follow.

    `why` ends with the next step.
    """
    return Miscalibration(message=f"{_calibrated(plan, span)}, and what the source takes is not known", next_step=why)


def against_scaling(plan: InputPlan, span: Span) -> Miscalibration | None:
    """Check a calibrated range against the factor that the source first multiplies the input by.

    A model scales an input to bring it to about 1, whether that holds pixels, ages or decibels.
    """
    source = plan.input_mapping.source
    # Take either side's factor, since a converter folds one that the source has as a formula. The graph's tests show if
    # they differ.
    scaling = next((spec.scaling for spec in plan.input_mapping.specs if spec.scaling != 1), 1.0)
    width = (span[1] - span[0]) * scaling
    is_wide = scaling > 1 and width * limits.DATA_TOO_NARROW > _DEVIATIONS
    if not is_wide and not (scaling < 1 and width < limits.DATA_TOO_NARROW):
        return None
    message = f"{_calibrated(plan, span)}, and the source first multiplies it by {scaling:.3g}"
    if source.pixels and len(plan.shape) > 2:
        return Miscalibration(message=f"{message}, as it would pixels", next_step=_CALIBRATE_AGAIN, is_fault=True)
    return Miscalibration(message=message, next_step=_GIVE_DATA)


def against_norm(plan: InputPlan, span: Span, found: InputStatistics) -> Miscalibration | None:
    """Check a calibrated range against the input statistics that the first batch norm implies.

    Values within a range have a variance of at most (high - mean) * (mean - low).
    """
    (low, high), reach = span, limits.STANDARD_ERRORS * found.mean_error
    mean = min(max((low + high) / 2, found.mean - reach), found.mean + reach)
    is_cut = (found.std / limits.POOLED_SLACK) ** 2 > (high - mean) * (mean - low)
    if not is_cut and _DEVIATIONS * found.std > limits.DATA_TOO_NARROW * (high - low):
        return None
    message = (
        f"{_calibrated(plan, span)}, and the source's first batch norm was trained on inputs "
        f"of about {found.mean:.2g} ± {found.std:.2g}"
    )
    return Miscalibration(message=message, next_step=_SAY_WHICH if plan.takes_colours else _GIVE_DATA)


def _fit(expected: Span, calibrated: Span) -> _Fit:
    width = expected[1] - expected[0]
    covered = (min(expected[1], calibrated[1]) - max(expected[0], calibrated[0])) / width
    ratio = (calibrated[1] - calibrated[0]) / width
    if min(ratio, 1 / ratio) < limits.DATA_TOO_NARROW:
        return _Fit.FAR
    return _Fit.DOUBTFUL if covered < limits.CALIBRATED_SHARE or ratio > limits.DATA_TOO_WIDE else _Fit.FITS


def _calibrated(plan: InputPlan, span: Span) -> str:
    return f"{plan.label} was calibrated for {_words(span)}"


def _words(span: Span) -> str:
    return f"{span[0]:.3g} to {span[1]:.3g}"
