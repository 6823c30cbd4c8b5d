"""What the user must approve before a [[runner]] runs: its commands, and every file that it pushes or removes."""

from collections.abc import Mapping
from pathlib import Path

from paritop.config.runners import RunnerRule
from paritop.core.paths import StampedFiles, tidy_name
from paritop.targets.vendors.placeholders import spell
from paritop.targets.vendors.presets import program_for


def approval_text(rule: RunnerRule, folder: Path, files: Mapping[str, StampedFiles]) -> str:
    """The text that the user approves for a [[runner]]. It names no device, so one approval covers them all."""
    tool = program_for(rule)
    text = f"`{spell(tool.command)}` on each device"
    if rule.env:
        text += f", setting `{spell(f'{name}={value}' for name, value in rule.env.items())}`"
    if pushed := [tidy_name(folder, str(path)) for pattern in rule.push for path, _ in files.get(pattern, ())]:
        text += f", after pushing `{spell(pushed)}`"
    paths = [each.file or "" for each in (tool.output, rule.output, *rule.tensors.values())]
    if removed := [file for file in paths if file.startswith("/")]:
        text += f", removing `{spell(removed)}` there"
    if tool.prepare:
        table = f" with a copy of `{spell([rule.table])}`" if rule.table else ""
        text = f"`{spell(tool.prepare)}` on this computer{table}, then {text}"
    return text
