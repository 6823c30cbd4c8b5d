"""Everything besides the two sides that a check depends on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from paritop.config import schema
from paritop.core.counterparts import SampleOutputs
from paritop.core.decoder_layout import DecoderLayout
from paritop.core.model import Model, Precision
from paritop.core.paths import StampedFiles
from paritop.data.data_set import DataFiles
from paritop.decoders.functions import function_layout
from paritop.inputs.samples import Sample
from paritop.runners.functions import UserFunction
from paritop.targets.target import Target
from paritop.workspace.recording import Recording

Source = Model | Recording | UserFunction
SampleObserver = Callable[[Sample, SampleOutputs], None]


@dataclass(frozen=True, kw_only=True)
class CheckOptions:
    """The settings of one check, gathered from the command line and paritop.toml."""

    rule: schema.PairRule
    shared: schema.SharedOptions
    samples: int | None
    """How many samples to run. None means all the given inputs, or else the default."""
    seed: int
    timeout: float
    probes: bool = True
    reference: Target
    """Where a source model runs."""
    files: Mapping[str, StampedFiles] = field(default_factory=dict)
    """What each path or glob in the rule names."""
    generator: UserFunction | None = None
    pins: tuple[str, ...] | None = None
    """The pinned layers. Unless it is None, the layers are inspected on every run."""
    data: DataFiles | None = None
    model_files: StampedFiles = ()
    """The files beside the models that say how they are fed, such as a preprocessor's configuration."""
    own_files: tuple[StampedFiles, StampedFiles] = ((), ())
    """The files beside the source, and those beside the conversion, in which each side's tokenizer is looked for."""
    preprocessing: str | None = None
    """The preset that the command line names."""
    notes: tuple[str, ...] = ()

    @property
    def chosen(self) -> schema.SharedOptions:
        """The options for the data and its task. The command line overrides the pair's, and those the shared ones."""
        plain = schema.SharedOptions()
        own = {
            key: value for key in plain.__struct_fields__ if (value := getattr(self.rule, key)) != getattr(plain, key)
        }
        return msgspec.structs.replace(
            self.shared, **own | ({"preprocessing": self.preprocessing} if self.preprocessing else {})
        )

    def task_tolerance(self, precision: Precision) -> schema.TaskTolerance | None:
        """The task tolerance that is declared for a pair of this precision, if any."""
        declared = (
            self._declared(precision),
            *self.rule.output_tolerance.values(),
            *self.shared.output_tolerance.values(),
        )
        return next((rule for rule in declared if isinstance(rule, schema.TaskTolerance)), None)

    def boxes_rule(self, precision: Precision) -> schema.DetectionsTolerance | None:
        """The `detections` tolerance declared for this precision, if any. It says how a detector's outputs are read."""
        return next((rule for rule in self.tolerances(precision) if isinstance(rule, schema.DetectionsTolerance)), None)

    def tolerances(self, precision: Precision) -> list[schema.ToleranceRule]:
        """All the tolerances that are declared for a pair of this precision, for all of its outputs or for one."""
        by_output = [rule for level in (self.rule, self.shared) for rule in level.output_tolerance.values()]
        return [for_outputs(rule) for rule in (self.tolerance(precision), *by_output) if rule is not None]

    def tolerance(self, precision: Precision) -> schema.ToleranceRule | None:
        """The most specific tolerance that is declared for all outputs."""
        return (rule := self._declared(precision)) and for_outputs(rule)

    def _declared(self, precision: Precision) -> schema.ToleranceRule | None:
        for level in (self.rule, self.shared):
            by_precision = {str(key): rule for key, rule in level.precision_tolerance.items()}
            for rule in (*map(by_precision.get, precision.keys), level.tolerance):
                if rule is not None:
                    return rule
        return None


def for_outputs(rule: schema.ToleranceRule) -> schema.ToleranceRule:
    """The rule to apply to the outputs. Under a task tolerance they are still measured by the default rule."""
    return schema.DefaultTolerance() if isinstance(rule, schema.TaskTolerance) else rule


@dataclass(frozen=True)
class CheckSpec:
    """All that a cell's result depends on. Equal specs have equal results."""

    source: Source
    converted: Model
    options: CheckOptions
    target: Target

    @property
    def layouts(self) -> tuple[DecoderLayout, DecoderLayout] | None:
        """The decoder layouts of the source and the conversion, if both are stepped through scripts."""
        own, other = self.source.decoder if isinstance(self.source, Model) else None, self.converted.decoder
        if other and isinstance(self.source, UserFunction):
            own = function_layout(self.source.parameters, other)
        return (own, other) if own and other else None
