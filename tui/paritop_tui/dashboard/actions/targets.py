"""The key that says where checks run."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from paritop.results import HOST
from paritop.settings import ACCELERATORS, DEVICE_ACCELERATORS
from paritop_tui.dashboard.action_context import ActionContext
from paritop_tui.dashboard.dialogs.switches import Switch, SwitchDialog

if TYPE_CHECKING:
    from paritop import Engine

_EVERYWHERE = "a column here, and on each device"


async def choose(context: ActionContext) -> None:
    devices = context.board.devices.devices if context.board.devices else ()
    on_devices = "a column on each device" if devices else "a column on each device: none is attached"
    remarks = {name: on_devices if name in DEVICE_ACCELERATORS else _EVERYWHERE for name in ACCELERATORS}
    switches = [*_columns(context), *(_accelerator(context.engine, *each) for each in remarks.items())]
    await context.ask(SwitchDialog("Targets", "Where checks run. A target that is off counts as a gap.", switches))


def _columns(context: ActionContext) -> Iterator[Switch]:
    targets = context.board.plan.targets if context.board.plan else (HOST,)
    devices = {device.serial: device for device in context.board.devices.devices} if context.board.devices else {}
    for name in targets:
        own = [each for each in targets if each.startswith(f"{name}/")]
        if name in devices:
            future = [f"{name}/{accelerator}" for accelerator in ACCELERATORS]
            yield _target(context.engine, name, devices[name].name or "device", [name, *own], future)
            for each in (name, *own) if own else ():
                yield _target(context.engine, each.removeprefix(name)[1:] or "cpu", "", [each], indent=2)
        elif not any(name.startswith(f"{serial}/") for serial in devices if serial in targets):
            yield _target(context.engine, name, "this computer", [name])


def _target(
    engine: Engine, label: str, remark: str, names: list[str], future: list[str] | None = None, indent: int = 0
) -> Switch:
    """A switch for these targets. `future` ones do not exist yet, and are switched too so that they stay off."""

    def turn(on: bool) -> None:
        every = {*names, *(future or ())}
        engine.switched_off = engine.switched_off - every if on else engine.switched_off | every

    return Switch(label, remark, lambda: not engine.switched_off.issuperset(names), turn, indent)


def _accelerator(engine: Engine, name: str, remark: str) -> Switch:
    def turn(on: bool) -> None:
        engine.accelerators = [each for each in ACCELERATORS if (on if each == name else each in engine.accelerators)]

    return Switch(f"add {name}", remark, lambda: name in engine.accelerators, turn)
