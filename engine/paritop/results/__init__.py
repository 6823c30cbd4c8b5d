"""What a check found. Field names are those of the JSON report.

Of a check on the user's inputs, the history keeps only single numbers and what is marked `Public`.
"""

from paritop.core.acceleration import Acceleration
from paritop.results.advice import Advice, AdvicePoint, Mend, OperatorCost, RangeChange
from paritop.results.findings import Finding, FindingKind
from paritop.results.gaps import Gap, Unpaired
from paritop.results.report import Report
from paritop.results.result import (
    Divergence,
    FailingInput,
    InputMatch,
    LargeTensor,
    Layer,
    Metrics,
    Operator,
    OutputResult,
    Result,
    Run,
    Tolerance,
    WorstElement,
)
from paritop.results.task import (
    ChangedSample,
    ClassChange,
    ClassFigures,
    DataUsed,
    HarmedClass,
    Mask,
    PictureObject,
    PictureObjects,
    Score,
    TaskKind,
    TaskResult,
    WrittenTexts,
    WrittenToken,
)
from paritop.results.verdicts import GIVE_DATA, HOST, ONLY_ROUNDING, Cell, Pair, Reason, Verdict

__all__ = [
    "GIVE_DATA",
    "HOST",
    "ONLY_ROUNDING",
    "Acceleration",
    "Advice",
    "AdvicePoint",
    "Cell",
    "ChangedSample",
    "ClassChange",
    "ClassFigures",
    "DataUsed",
    "Divergence",
    "FailingInput",
    "Finding",
    "FindingKind",
    "Gap",
    "HarmedClass",
    "InputMatch",
    "LargeTensor",
    "Layer",
    "Mask",
    "Mend",
    "Metrics",
    "Operator",
    "OperatorCost",
    "OutputResult",
    "Pair",
    "PictureObject",
    "PictureObjects",
    "RangeChange",
    "Reason",
    "Report",
    "Result",
    "Run",
    "Score",
    "TaskKind",
    "TaskResult",
    "Tolerance",
    "Unpaired",
    "Verdict",
    "WorstElement",
    "WrittenTexts",
    "WrittenToken",
]
