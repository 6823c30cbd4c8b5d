"""What each cell should hold now: a check's result, a reason why there can be none, or nothing yet."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import product

from paritop.checks.error_results import result_from_error
from paritop.checks.memory_needs import require_room
from paritop.checks.spec import CheckOptions, CheckSpec, Source
from paritop.config.schema import SharedOptions
from paritop.core.model import DEFAULT_TIMEOUT, Model, Precision, timeout_for
from paritop.core.paths import matches_any
from paritop.data.model_card import nearest
from paritop.errors import (
    ExcludedError,
    MismatchError,
    ModelError,
    ParitopError,
    ReferenceTargetError,
    SwitchedOffError,
    UnavailableError,
)
from paritop.events import Stage
from paritop.formats.registry import near_miss_problem
from paritop.live.planning.controls import Controls, data_name
from paritop.live.planning.decoder_pairs import as_decoder, as_decoder_for, as_decoders, require_decoder
from paritop.live.planning.folder_sources import fitted
from paritop.live.planning.models_folder import ModelsFolder
from paritop.live.planning.rows import Row
from paritop.live.planning.survey import script_of
from paritop.results import HOST, Cell, Pair, Result
from paritop.runners.approvals import Approvals, unapproved
from paritop.runners.functions import UserFunction
from paritop.targets.host import HostTarget
from paritop.targets.target import Target
from paritop.workspace.shared_noise import sharing_noise

CellPlan = CheckSpec | Result | Stage
"""A check to run, a result that needs none, or the stage at which the cell must wait."""


@dataclass
class CellPlanner:
    """Works out each cell's plan from the folder, the targets and what the user has set."""

    folder: ModelsFolder
    controls: Controls
    targets: Mapping[str, Target]
    approvals: Approvals
    converting: Mapping[tuple[str, str], Stage | ModelError]
    functions: set[UserFunction] = field(default_factory=set)
    """Filled in by `cells`: those that are in use."""

    def pairs(self) -> list[Pair]:
        only = self.controls.settings.only
        return [pair for pair in self.folder.plan.rows if not only or matches_any(pair.converted, only)]

    def columns(self) -> dict[str, Target]:
        chosen = self.controls.settings.targets
        return {name: target for name, target in self.targets.items() if not chosen or name in chosen}

    def cells(self) -> dict[Cell, CellPlan]:
        """The plan of every cell. Each pair's host cell comes before its others."""
        config = self.folder.config
        shared = SharedOptions(**{key: getattr(config, key) for key in SharedOptions.__struct_fields__})
        plans: dict[Cell, CellPlan] = {}
        columns = self.columns()
        for pair in self.pairs():
            row = self.folder.plan.rows[pair]
            options = self._options(pair, row, shared)
            for name, target in columns.items():
                cell = Cell(pair, name)
                try:
                    plans[cell] = self._plan(pair, row, options, target)
                except ParitopError as problem:
                    plans[cell] = result_from_error(cell, target.device, options.seed, problem.with_traceback(None))
        return plans

    def needing_approval(self) -> tuple[str, ...]:
        texts = [conversion.text for conversion in self.folder.survey.conversions]
        texts += self.folder.catalog.needing_approval()
        texts += sorted(function.text for function in self.functions)
        texts += [target.approval for target in self.targets.values()]
        return tuple(text for text in dict.fromkeys(texts) if text and not self.approvals.allows(text))

    def _plan(self, pair: Pair, row: Row, options: CheckOptions, target: Target) -> CheckSpec | Stage:
        function = self._function(pair.source, row)
        if target.name in self.controls.switched_off:
            raise SwitchedOffError("it is switched off")
        self._refuse_excluded(pair, row, target)
        if (name := pair.converted) in self.folder.survey.listing.unreadable:
            step = "Check its permissions, or add it to `ignore` in paritop.toml"
            raise ModelError(f"the folder {name} cannot be read, and may hold a conversion. {step}")
        if waiting := self.converting.get(row.converter or ("", "")):
            if isinstance(waiting, Stage):
                return waiting
            raise waiting
        if busy := [
            entry
            for name in (*pair, *row.parts[0], *row.parts[1])
            if (entry := self.folder.catalog.entries.get(name)) and entry.task
        ]:
            return Stage.WRITING if any(entry.writing for entry in busy) else Stage.QUEUED
        if pair.converted not in self.folder.catalog.entries and any(
            not entry.content for entry in self.folder.catalog.entries.values()
        ):
            return Stage.QUEUED  # A glob that is about to match.
        if options.data is None and self.controls.settings.data is not None:
            return Stage.QUEUED  # It has just been chosen, and is about to be scanned.
        if row.recording and pair.source == pair.converted:
            raise ModelError(f"paritop.toml names no model for the recording {pair.source}. Add `converted`")
        source: Source = row.recording or function or self._model(pair.source)
        converted = self._model(pair.converted)
        parts = [tuple(map(self._model, names)) for names in row.parts]
        if row.problem:
            raise ModelError(row.problem)
        if isinstance(source, Model):
            source, converted = sharing_noise(source, converted) or (source, converted)
        if isinstance(source, Model) and not _has_declared_inputs(options):
            own, other = zip(((source, *parts[0]), (converted, *parts[1])), options.own_files, strict=True)
            source, converted = as_decoders(own, other) or (source, converted)
        elif row.recording and row.recording.holds_scripts():
            converted = as_decoder(((converted, *parts[1]), options.own_files[1])) or converted
        elif isinstance(source, UserFunction) and not _has_declared_inputs(options):
            other = (converted, *parts[1]), options.own_files[1]
            converted = as_decoder_for(source, other, _names_tensors(options)) or converted
        _require_whole(converted, row)
        if isinstance(source, Model):
            require_decoder(source, converted, options.own_files)
        if isinstance(source, Model) and not source.decoder:
            source, notes = fitted(source, converted, row.rule)
            options = replace(options, notes=(*options.notes, *notes))
        if pair.source == pair.converted and target == options.reference and not self.folder.fixed:
            if len(self.targets) == 1:
                raise UnavailableError("there is no other target to compare with. Attach a device, or add a [[target]]")
            raise ReferenceTargetError(f"{target.name} is the reference for the other targets")
        functions = [each.text for each in (function, options.generator) if each]
        for text in (*functions, target.approval, options.reference.approval):
            if text and not self.approvals.allows(text):
                raise unapproved(text)
        if not any(level.timeout for level in (self.controls.settings, row.rule, self.folder.config)):
            options = replace(
                options, timeout=timeout_for(max(converted.size, source.size if isinstance(source, Model) else 0))
            )
        require_room(check_spec := CheckSpec(source, converted, options, target))
        return check_spec

    def _model(self, name: str) -> Model:
        entry = self.folder.catalog.entries.get(name)
        if entry and entry.model:
            return entry.model
        nothing = f"there is no model or recording at {name}. Make it, or correct paritop.toml"
        absent = ModelError(near_miss_problem(self.folder.path / name, name) or nothing)
        raise entry.problem or absent if entry else absent

    def _refuse_excluded(self, pair: Pair, row: Row, target: Target) -> None:
        entry = self.folder.catalog.entries.get(pair.converted)
        found = entry.model.info.precision if entry and entry.model else None
        labels = [row.label or (found.value if found else "")]
        if found is Precision.DYNAMIC and not row.label:
            labels.append(Precision.WEIGHTS.value)
        for rule, precision in product((*row.rule.exclude, *self.folder.config.exclude), labels):
            tests = (
                (target.name, rule.target),
                (precision.lower(), rule.precision.lower()),
                (pair.converted, rule.converted),
            )
            if all(value == pattern or fnmatchcase(value, pattern) for value, pattern in tests):
                raise ExcludedError("excluded by paritop.toml" + (rule.reason and f": {rule.reason}"))

    def _function(self, name: str, row: Row) -> UserFunction | None:
        if not (script := script_of(name)):
            return None
        patterns = {script, *row.rule.depends}
        files = tuple(entry for pattern in sorted(patterns) for entry in self.folder.survey.files.get(pattern, ()))
        function = UserFunction(name, self.folder.path, row.rule.python or self.folder.config.python, files)
        self.functions.add(function)
        return function

    def _options(self, pair: Pair, row: Row, shared: SharedOptions) -> CheckOptions:
        rule, levels = row.rule, (self.controls.settings, row.rule, self.folder.config)
        patterns = [each.files or each.images for level in (rule, shared) for each in level.inputs.values()]
        pins = tuple(dict.fromkeys((*rule.layers, *self.controls.settings.layers, *self.controls.pins.get(pair, ()))))
        found, settings = self.folder.survey, self.controls.settings
        data = found.data.get(data_name(settings) or rule.data or shared.data)
        places = [found.models[name].folder if name in found.models else self.folder.path for name in pair]
        own, other = (found.model_files.get(place, ()) for place in places)
        return CheckOptions(
            data=data,
            model_files=nearest([own, other]),
            own_files=(own, other),
            preprocessing=settings.preprocessing,
            notes=(*self.folder.notes, *row.notes),
            pins=pins if pins or pair in self.controls.pins else None,
            rule=rule,
            shared=shared,
            samples=next((level.samples for level in levels if level.samples), None),
            probes=next((level.probes for level in levels if level.probes is not None), True),
            seed=self.controls.seed(self.folder.config),
            timeout=next((level.timeout for level in levels if level.timeout), DEFAULT_TIMEOUT),
            reference=self.targets[rule.reference] if rule.reference else self._plain_host(),
            files={pattern: self.folder.survey.files[pattern] for pattern in (*patterns, rule.mapping) if pattern},
            generator=self._function(rule.generator, row),
        )

    def _plain_host(self) -> HostTarget:
        host = self.targets[HOST]
        assert isinstance(host, HostTarget)
        return HostTarget(host.workers)


def _names_tensors(options: CheckOptions) -> bool:
    rule, data = options.rule, options.data.files if options.data else ()
    has_arrays = any(path.suffix.lower() == ".npz" for path, _ in data)
    return bool(has_arrays or rule.names or rule.layouts or rule.outputs or rule.mapping or rule.output_tolerance)


def _require_whole(converted: Model, row: Row) -> None:
    """Raise MismatchError if the check would leave out a file of the export."""
    layout = converted.decoder
    run = {each.file for each in (layout.first, layout.later, layout.encoder) if each} if layout else {0}
    if len(run) <= len(row.parts[1]):
        raise MismatchError(
            f"{converted.name} and {' and '.join(row.parts[1])} are one model, but cannot be stepped against this "
            "source. Give it no `inputs` in paritop.toml, and check that the source generates"
        )


def _has_declared_inputs(options: CheckOptions) -> bool:
    """Whether paritop.toml declares the inputs, in which case the files are run as they are and not stepped."""
    return bool(options.rule.inputs or options.rule.sequence or options.generator)
