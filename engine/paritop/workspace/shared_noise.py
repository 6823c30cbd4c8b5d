"""Giving two models that draw noise the same noise, so that their outputs can be compared."""

from dataclasses import replace

from paritop.core.model import Model, timeout_for
from paritop.core.wire import Message, MessageKind
from paritop.formats.registry import FORMATS
from paritop.runners.workers import HostWorkers


async def with_fixed_copy(model: Model, workers: HostWorkers) -> Model:
    if not model.info.noises or model.with_fixed_noise:
        return model
    kind, timeout, path = FORMATS[model.format], timeout_for(model.size), model.path.with_stem("paritop-fixed-noise")
    async with workers.pool(kind.runtime).lease() as runner:
        await runner.request(Message(MessageKind.FIX_NOISE, [str(model.path), str(path)]), "reading it", timeout)
    info = await workers.describe(path, kind, timeout)
    fixed = replace(model, digest=f"{model.digest}+noise", path=path, info=info, shares_noise=True)
    return replace(model, with_fixed_noise=fixed)


def sharing_noise(source: Model, converted: Model) -> tuple[Model, Model] | None:
    """Copies of both models with the same fixed noise, or None unless it is certain which noise is which.

    It is certain if both draw noise once, or under the same names.
    """
    own, other = source.info.noises, converted.info.noises
    is_certain = own == other or len(own) == len(other) == 1
    if is_certain and source.with_fixed_noise and converted.with_fixed_noise:
        return source.with_fixed_noise, converted.with_fixed_noise
    return None
