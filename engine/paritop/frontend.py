"""What the command line and the dashboard need from the engine beyond its public API.

A name is imported when it is first used, so a command loads only the parts of the engine that it needs. The dashboard
relies on that to paint before the engine has loaded. To offer another name, add it to the imports, to `_MODULES`
and to `__all__`. Unlike the public API, these names may change in any release.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paritop.advice.delivery import free_name
    from paritop.advice.progress import Countdown
    from paritop.commands import advise, extract, init, record
    from paritop.config.load import FILE_NAME, load, suggest
    from paritop.core import system
    from paritop.core.home import state_dir
    from paritop.core.layouts import show_shape
    from paritop.core.memory import reuse_freed
    from paritop.core.paths import matches_any
    from paritop.core.programs import quote_word
    from paritop.core.tensors import Array
    from paritop.core.waiting import keep_awake
    from paritop.decoders.script import STEP_INPUTS
    from paritop.doctor import Checkup, Health, examine
    from paritop.formats.registry import format_of, is_model_name, list_formats
    from paritop.history.clearing import clear_history
    from paritop.history.store import MAX_NOTE
    from paritop.inputs.images import open_picture
    from paritop.live.advising import AdviceJob
    from paritop.metrics.comparison import BlockSlice, TensorComparison
    from paritop.metrics.decibels import decibels, power, show_db, show_share
    from paritop.metrics.logits import compare_logits
    from paritop.runners.worker_pipe import head_start
    from paritop.targets.adb.clean import CleanupResult, clean
    from paritop.targets.adb.monitor import list_devices
    from paritop.targets.adb.prepare import ABIS, prepare
    from paritop.verdict.chains import Chains

__all__ = [
    "ABIS",
    "FILE_NAME",
    "MAX_NOTE",
    "STEP_INPUTS",
    "AdviceJob",
    "Array",
    "BlockSlice",
    "Chains",
    "Checkup",
    "CleanupResult",
    "Countdown",
    "Health",
    "TensorComparison",
    "advise",
    "clean",
    "clear_history",
    "compare_logits",
    "decibels",
    "examine",
    "extract",
    "format_of",
    "free_name",
    "head_start",
    "init",
    "is_model_name",
    "keep_awake",
    "list_devices",
    "list_formats",
    "load",
    "matches_any",
    "open_picture",
    "power",
    "prepare",
    "quote_word",
    "record",
    "reuse_freed",
    "show_db",
    "show_shape",
    "show_share",
    "state_dir",
    "suggest",
    "system",
]

_MODULES = {
    "paritop.advice.delivery": ("free_name",),
    "paritop.advice.progress": ("Countdown",),
    "paritop.commands": ("advise", "extract", "init", "record"),
    "paritop.config.load": ("FILE_NAME", "load", "suggest"),
    "paritop.core.home": ("state_dir",),
    "paritop.core.layouts": ("show_shape",),
    "paritop.core.memory": ("reuse_freed",),
    "paritop.core.paths": ("matches_any",),
    "paritop.core.programs": ("quote_word",),
    "paritop.decoders.script": ("STEP_INPUTS",),
    "paritop.doctor": ("Checkup", "Health", "examine"),
    "paritop.core.tensors": ("Array",),
    "paritop.core.waiting": ("keep_awake",),
    "paritop.formats.registry": ("format_of", "is_model_name", "list_formats"),
    "paritop.history.clearing": ("clear_history",),
    "paritop.history.store": ("MAX_NOTE",),
    "paritop.inputs.images": ("open_picture",),
    "paritop.live.advising": ("AdviceJob",),
    "paritop.metrics.comparison": ("BlockSlice", "TensorComparison"),
    "paritop.metrics.decibels": ("decibels", "power", "show_db", "show_share"),
    "paritop.metrics.logits": ("compare_logits",),
    "paritop.runners.worker_pipe": ("head_start",),
    "paritop.targets.adb.clean": ("CleanupResult", "clean"),
    "paritop.targets.adb.monitor": ("list_devices",),
    "paritop.targets.adb.prepare": ("ABIS", "prepare"),
    "paritop.verdict.chains": ("Chains",),
}

if not TYPE_CHECKING:  # A type checker that saw this would accept any name.

    def __getattr__(name):
        if name == "system":
            return importlib.import_module("paritop.core.system")
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
