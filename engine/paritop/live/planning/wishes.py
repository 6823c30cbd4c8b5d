"""What each cell should hold now: a check's result, a reason why there can be none, or nothing yet."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from paritop.checks.error_results import result_from_error
from paritop.checks.spec import DEFAULT_TIMEOUT, CheckOptions, CheckSpec, SampleObserver, Source
from paritop.config.schema import Config, SharedOptions
from paritop.core.model import Model
from paritop.core.paths import matches_any
from paritop.errors import (
    ExcludedError,
    ModelError,
    ParitopError,
    ReferenceTargetError,
    SwitchedOffError,
    UnavailableError,
)
from paritop.events import Stage
from paritop.live.planning.rows import Plan, Row
from paritop.live.planning.survey import Survey, script_of
from paritop.results import HOST, Cell, Pair, Result
from paritop.runners.approvals import Approvals, unapproved
from paritop.runners.functions import UserFunction
from paritop.settings import Settings
from paritop.targets.host import HostTarget
from paritop.targets.target import Target
from paritop.workspace.catalog import CatalogEntry

Wish = CheckSpec | Result | Stage
"""A check to run, a result that needs none, or the stage at which the cell must wait."""


@dataclass(kw_only=True)
class Wishes:
    folder: Path
    config: Config
    settings: Settings
    seed: int
    found: Survey
    entries: Mapping[str, CatalogEntry]
    targets: Mapping[str, Target]
    switched_off: Collection[str]
    approvals: Approvals
    converting: Mapping[tuple[str, str], Stage | ModelError]
    allow_self: bool
    """A file may be checked against itself on the very same target."""
    observer: tuple[str, SampleObserver] | None
    pins: Mapping[Pair, tuple[str, ...]]
    extract_to: Path | None
    functions: set[UserFunction] = field(default_factory=set)
    """Filled in by `of`: those that are in use."""

    def pairs(self, plan: Plan) -> list[Pair]:
        only = self.settings.only
        return [pair for pair in plan.rows if not only or matches_any(pair.converted, only)]

    def columns(self) -> dict[str, Target]:
        chosen = self.settings.targets
        return {name: target for name, target in self.targets.items() if not chosen or name in chosen}

    def of(self, plan: Plan) -> dict[Cell, Wish]:
        """Each pair's host cell comes before its others."""
        shared = SharedOptions(**{key: getattr(self.config, key) for key in SharedOptions.__struct_fields__})
        wishes: dict[Cell, Wish] = {}
        columns = self.columns()
        for pair in self.pairs(plan):
            row = plan.rows[pair]
            options = self._options(pair, row, shared)
            for name, target in columns.items():
                cell = Cell(pair, name)
                try:
                    wishes[cell] = self._wish(pair, row, options, target)
                except ParitopError as problem:
                    wishes[cell] = result_from_error(cell, target.device, self.seed, problem.with_traceback(None))
        return wishes

    def needing_approval(self) -> tuple[str, ...]:
        texts = [conversion.text for conversion in self.found.conversions]
        texts += sorted(function.text for function in self.functions)
        texts += [target.approval for target in self.targets.values()]
        return tuple(text for text in dict.fromkeys(texts) if text and not self.approvals.allows(text))

    def _wish(self, pair: Pair, row: Row, options: CheckOptions, target: Target) -> CheckSpec | Stage:
        function = self._function(pair.source, row)
        if self.observer and self.observer[0] != target.name:
            raise UnavailableError("it is not being recorded")
        if target.name in self.switched_off:
            raise SwitchedOffError("it is switched off")
        self._refuse_excluded(pair, row, target)
        if (name := pair.converted) in self.found.unreadable:
            step = "Check its permissions, or add it to `ignore` in paritop.toml"
            raise ModelError(f"the folder {name} cannot be read, and may hold a conversion. {step}")
        if waiting := self.converting.get(row.converter or ("", "")):
            if isinstance(waiting, Stage):
                return waiting
            raise waiting
        if busy := [entry for name in pair if (entry := self.entries.get(name)) and entry.task]:
            return Stage.WRITING if any(entry.writing for entry in busy) else Stage.QUEUED
        if pair.converted not in self.entries and any(not entry.content for entry in self.entries.values()):
            return Stage.QUEUED  # A glob that is about to match.
        if row.recording and pair.source == pair.converted:
            raise ModelError(f"paritop.toml names no model for the recording {pair.source}. Add `converted`")
        source: Source = row.recording or function or self._model(pair.source)
        converted = self._model(pair.converted)
        if pair.source == pair.converted and target == options.reference and not self.allow_self:
            raise ReferenceTargetError(f"{target.name} is the reference for the other targets")
        functions = [each.text for each in (function, options.generator) if each]
        for text in (*functions, target.approval, options.reference.approval):
            if text and not self.approvals.allows(text):
                raise unapproved(text)
        return CheckSpec(source, converted, options, target)

    def _model(self, name: str) -> Model:
        entry = self.entries.get(name)
        if entry and entry.model:
            return entry.model
        absent = ModelError(f"there is no model or recording at {name}. Make it, or correct paritop.toml")
        raise entry.problem or absent if entry else absent

    def _refuse_excluded(self, pair: Pair, row: Row, target: Target) -> None:
        entry = self.entries.get(pair.converted)
        precision = row.label or (entry.model.info.precision.value if entry and entry.model else "")
        for rule in (*row.rule.exclude, *self.config.exclude):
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
        files = tuple(entry for pattern in sorted(patterns) for entry in self.found.files.get(pattern, ()))
        function = UserFunction(name, self.folder, row.rule.python or self.config.python, files)
        self.functions.add(function)
        return function

    def _options(self, pair: Pair, row: Row, shared: SharedOptions) -> CheckOptions:
        rule, levels = row.rule, (self.settings, row.rule, self.config)
        patterns = [each.files or each.images for level in (rule, shared) for each in level.inputs.values()]
        pins = tuple(dict.fromkeys((*rule.layers, *self.settings.layers, *self.pins.get(pair, ()))))
        return CheckOptions(
            pins=pins if pins or pair in self.pins else None,
            extract_to=self.extract_to,
            rule=rule,
            shared=shared,
            samples=next((level.samples for level in levels if level.samples), None),
            seed=self.seed,
            timeout=next((level.timeout for level in levels if level.timeout), DEFAULT_TIMEOUT),
            reference=self.targets[rule.reference] if rule.reference else self._plain_host(),
            files={pattern: self.found.files[pattern] for pattern in (*patterns, rule.mapping) if pattern},
            generator=self._function(rule.generator, row),
            observer=self.observer[1] if self.observer else None,
        )

    def _plain_host(self) -> HostTarget:
        host = self.targets[HOST]
        assert isinstance(host, HostTarget)
        return HostTarget(host.workers)
