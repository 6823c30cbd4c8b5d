"""Choosing the native code for a runtime on a device: the user's own where they name any, else the official."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from paritop.config.devices import COORDINATES
from paritop.core.concurrency import run_in_thread
from paritop.errors import ModelError, UnavailableError
from paritop.targets.adb.cache import archives
from paritop.targets.adb.cache.archives import NativeLibrary
from paritop.targets.adb.cache.maven import NEWEST, PINNED, MavenArtifact, builds_for
from paritop.targets.adb.cache.runtime_cache import RuntimeCache
from paritop.targets.adb.cache.wheels import FOR_GPUS, RUNTIMES
from paritop.targets.adb.device_info import DeviceInfo
from paritop.targets.adb.options import Accelerator, ConfiguredPath, DeviceOptions
from paritop.targets.adb.platforms import Platform
from paritop.targets.adb.storage.device_storage import FileBundle
from paritop.targets.target import ReportStage

_NNAPI_SDK = 29
"""The least API level for NNAPI. Before it, NNAPI cannot be kept from running a model on its own CPU kernels."""


@dataclass(frozen=True, kw_only=True)
class RunnerPackage:
    arguments: tuple[str, ...]
    """The runner's arguments. The first is the C interface that it is to use."""
    bundles: tuple[FileBundle, ...]
    notes: tuple[str, ...] = ()
    has_newer: bool = False
    """Another official build can be tried, should the model be too new for this one."""
    gpu_trial: FileBundle | None = None
    """The model on which the GPU is to be tried first. It is among the bundles."""


async def assemble_package(
    cache: RuntimeCache, identity: DeviceInfo, runtime: str, setup: DeviceOptions, stage: ReportStage, newer: bool
) -> RunnerPackage:
    platform, accelerator = identity.platform, setup.accelerator
    assert platform
    if accelerator:
        _require_possible(accelerator, runtime, identity)
    own = {native: source for source in setup.libraries for native in await _natives(cache, source, platform, stage)}
    chosen = _choose(list(own), runtime, platform)
    is_gpu = bool(accelerator and accelerator.is_gpu)
    gpu = _choose(list(own), "gpu", platform) if is_gpu else None
    if is_gpu and chosen and not gpu:  # The official one might work, but is not what the user ships.
        raise UnavailableError(
            f"{own[chosen].text} comes with no GPU accelerator or delegate. Add its own to `libraries`"
        )
    # LiteRT 2 reaches a GPU only through its compiled models, and TFLite only through its GPU delegate.
    compiles = is_gpu and (not gpu or gpu.is_litert_2)
    choices = [NEWEST] if compiles else builds_for(runtime, identity.page_size, gpu_delegate=is_gpu)
    builds, on_linux = choices[-1 if newer else 0], FOR_GPUS if compiles else RUNTIMES
    if chosen:
        named = own[chosen].text
        library = await _bundle(cache, chosen, list(own))
        version = MavenArtifact(named).version if COORDINATES.fullmatch(named) else "unknown"
    else:
        library, version = await cache.library(runtime, platform, stage, builds, on_linux)
    interface = "tflite" if runtime == "litert" and not compiles and (chosen or platform.android) else runtime
    bundles, arguments = [library], [interface, library.main, version]
    if accelerator and interface == "litert" and not compiles:
        raise UnavailableError(
            "LiteRT's library for Linux takes no delegate, and applies XNNPACK by itself. "
            "Name a libtensorflowlite_c.so in `libraries` under [devices]"
        )
    if accelerator:
        arguments += [accelerator.provider if runtime == "onnxruntime" else accelerator.kind, accelerator.title]
    trial = await cache.gpu_trial() if is_gpu else None
    if trial:
        if gpu:
            gpu_library = await _bundle(cache, gpu, list(own))
        else:
            gpu_library, _ = await cache.library("gpu", platform, stage, builds, on_linux)
        bundles += [gpu_library, trial]
        arguments.append(gpu_library.main)
    elif accelerator and accelerator.sources:
        if files := _delegate_files(accelerator.sources):
            bundles.append(await cache.copies(files))
        arguments.append(bundles[-1].main if accelerator.sources[0].files else accelerator.sources[0].text)
        arguments += [word for option in accelerator.options for word in option]
    if identity.page_size > 4096:
        await run_in_thread(lambda: _require_alignment(bundles, identity.page_size))
    notes = (f"{chosen.name} from {own[chosen].text}",) if chosen else ()
    has_newer = platform.android and not chosen and builds is not choices[-1]
    return RunnerPackage(
        arguments=tuple(arguments), bundles=tuple(bundles), notes=notes, has_newer=has_newer, gpu_trial=trial
    )


def _require_possible(accelerator: Accelerator, runtime: str, identity: DeviceInfo) -> None:
    if runtime == "onnxruntime" and not accelerator.provider:
        raise UnavailableError(f"{accelerator.title} runs TFLite models only")
    if accelerator.kind == "nnapi" and identity.sdk < _NNAPI_SDK:
        why = "cannot be kept from falling back to the CPU before Android 10" if identity.sdk else "is part of Android"
        raise UnavailableError(f"NNAPI {why}. Use a device with Android 10 or newer")


async def _natives(
    cache: RuntimeCache, source: ConfiguredPath, platform: Platform, stage: ReportStage
) -> list[NativeLibrary]:
    if not COORDINATES.fullmatch(source.text):
        files = _existing(source)
    elif platform.android:
        artifact = next(
            (each for each in PINNED.values() if each.coordinates == source.text), MavenArtifact(source.text)
        )
        files = [await cache.archive(artifact, platform, stage)]
    else:
        return []
    natives = [native for file in files for native in await cache.natives(file)]
    if not natives:
        raise ModelError(
            f"{source.text} holds no library of a runtime, such as libonnxruntime.so or libtensorflowlite_jni.so. "
            "Correct `libraries` under [devices]"
        )
    return natives


def _choose(own: Sequence[NativeLibrary], role: str, platform: Platform) -> NativeLibrary | None:
    """The user's library for a role, or None if they name none.

    Raises UnavailableError if theirs is for another processor, since the official one must not pass in its place.
    """
    meant = [each for each in own if each.role == role and each.abi.startswith("linux-") != platform.android]
    fitting = [each for each in meant if each.abi == platform.abi]
    if meant and not fitting:
        raise UnavailableError(
            f"{meant[0].file.name} has {meant[0].name} for {', '.join(sorted({each.abi for each in meant}))}, "
            f"and this device needs {platform.abi}. Add such a build to `libraries` under [devices]"
        )
    return fitting[0] if fitting else None


async def _bundle(cache: RuntimeCache, chosen: NativeLibrary, own: Sequence[NativeLibrary]) -> FileBundle:
    support = [each for each in own if each.role == "c++" and each.abi == chosen.abi]
    return await cache.copies([(each.file, each.member) for each in (chosen, *support[:1])])


def _delegate_files(sources: Sequence[ConfiguredPath]) -> list[tuple[Path, str]]:
    library, *others = sources
    if len(library.files) > 1:
        raise ModelError(f"{library.text} names several files. Name the delegate's own, and the rest in `files`")
    paths = [*(path for path, _ in library.files), *(path for source in others for path in _existing(source))]
    return [(path, "") for path in dict.fromkeys(paths)]


def _existing(source: ConfiguredPath) -> list[Path]:
    if not source.files:
        raise ModelError(f"there is no file at {source.text}. Build it, or correct [devices] in paritop.toml")
    return [path for path, _ in source.files]


def _require_alignment(bundles: Sequence[FileBundle], page_size: int) -> None:
    for bundle in bundles:
        name, path = next(iter(bundle.files.items()))
        if (largest := archives.largest_page(path)) and largest < page_size:
            step = f"Link it with -Wl,-z,max-page-size={page_size}"
            if "tensorflowlite" in name:
                step = f"Use LiteRT 1.4 or newer, or l{step[1:]}"
            raise UnavailableError(
                f"{name} is built for {largest // 1024} KB pages, and this device has {page_size // 1024} KB. {step}"
            )
