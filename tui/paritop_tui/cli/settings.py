"""The engine's settings, from the flags that were given."""

from argparse import Namespace
from dataclasses import replace

from paritop import Settings, UsageError
from paritop.settings import DEVICE_ACCELERATORS


def running_settings(args: Namespace) -> Settings:
    """The flags of every command that runs a model."""
    return Settings(samples=args.samples, seed=args.seed, timeout=args.timeout, allow_commands=args.allow_commands)


def data_settings(args: Namespace) -> Settings:
    return replace(
        running_settings(args), data=args.data, preprocessing=args.preprocessing and args.preprocessing.lower()
    )


def settings_from(args: Namespace) -> Settings:
    """The flags that the checking commands share."""
    if args.no_devices and args.device:
        raise UsageError("--device and --no-devices contradict each other: give one of them")
    if "" in (args.device or ()):
        raise UsageError("--device needs a serial: `paritop devices` lists them")
    accelerators = tuple(dict.fromkeys(name.lower() for name in args.accelerator))
    if args.no_devices and (name := next((each for each in accelerators if each in DEVICE_ACCELERATORS), "")):
        raise UsageError(f"--accelerator {name} runs on devices, which --no-devices turns off: give one of them")
    return replace(
        data_settings(args),
        devices=() if args.no_devices else args.device and tuple(dict.fromkeys(args.device)),
        keep_models=args.keep_models,
        poll=args.poll,
        probes=False if args.no_probes else None,
        layers=tuple(dict.fromkeys(args.layer)),
        accelerators=accelerators,
    )
