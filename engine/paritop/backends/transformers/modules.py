"""A model that generates, as its parameters and as what its modules take and give."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary
from transformers.initialization import no_init_weights

from paritop.backends.transformers.decoder import SteppedModel
from paritop.core.decoder_layout import Role
from paritop.core.mapped_arrays import ArrayInFile, ArrayReader, store
from paritop.core.tensors import Array, Tensors
from paritop.core.watching import Change, InnerTensor, Modules, kept_of

_FREQUENCY_ROUNDOFF = 2.0**-24
"""RoPE's angles are rounded as float32 on every runtime, and grow with the position."""


def read_modules(model: Any, new_file: Path) -> Modules:
    places: dict[int, ArrayInFile] = {}
    with new_file.open("wb") as file:
        for each in _named_tensors(model).values():
            places[id(each)] = places.get(id(each)) or store(each.numpy(), file)
    return Modules(
        parameters={name: places[id(each)] for name, each in _named_tensors(model).items()},
        config=model.config.to_dict(),
        types={path: type(module).__name__ for path, module in model.named_modules()},
        attributes={
            f"{path}.{name}": value
            for path, module in model.named_modules()
            for name, value in vars(module).items()
            if type(value) in (int, float) and not name.startswith("_")
        },
    )


def _named_tensors(model: Any) -> dict[str, Any]:
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


class WatchedModules:
    """A `WatchedModel`."""

    def __init__(self, model: Any, change: Change) -> None:
        self._model, self._jitter = model if change == Change() else _changed(model, change), change.jitter
        self.reset()

    def reset(self) -> None:
        self._stepped, self._random = SteppedModel(self._model), torch.Generator().manual_seed(0)

    def run(self, signature: str, inputs: Tensors, output_names: list[str]) -> list[Array]:
        with ExitStack() as hooks:
            for module in self._model.modules() if self._jitter else ():
                if not [*module.children()]:
                    hooks.enter_context(module.register_forward_hook(self._jittered, prepend=True))
            return [self._stepped.run(signature, inputs)] * len(output_names)

    def _jittered(self, module: Any, args: Any, output: Any) -> Any:
        if not _is_float(output) or not output.ndim or any(output is each for each in args):
            return output
        size = output.square().mean(-1, keepdim=True).sqrt()
        share = max((each for key, each in self._jitter.items() if key in type(module).__name__.lower()), default=0)
        return output + share * size * torch.randn(output.shape, generator=self._random)

    @contextmanager
    def watching(self, inputs: Tensors) -> Iterator[list[tuple[InnerTensor, Array]]]:
        watcher = _Watcher(inputs)
        with ExitStack() as hooks:
            for path, module in self._model.named_modules():
                hooks.enter_context(module.register_forward_pre_hook(partial(watcher.enter, path), with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(watcher.leave))
            with watcher:
                yield watcher.found


def _changed(model: Any, change: Change) -> Any:
    """A copy of the model with a change, sharing the other weights.

    It is built anew, since modules read their configuration only when they are built.
    """
    config, read = copy.deepcopy(model.config), ArrayReader()
    for key, value in change.config.items():
        setattr(config.get_text_config(decoder=True), key, value)
    with no_init_weights():
        other = type(model)(config)
    given = {name: torch.from_numpy(np.array(read(place), np.float32)) for name, place in change.parameters.items()}
    own = dict(model.named_parameters(remove_duplicate=False)) if change.config else _named_tensors(model)
    for name, tensor in (own | model.state_dict() | given).items():
        path, _, attribute = name.rpartition(".")
        module = other.get_submodule(path)
        setattr(module, attribute, torch.nn.Parameter(tensor, False) if attribute in module._parameters else tensor)
    for name, value in change.attributes.items():
        path, _, attribute = name.rpartition(".")
        setattr(other.get_submodule(path), attribute, value)
    random = torch.Generator().manual_seed(0)
    for module in other.modules() if change.jitter else ():
        for name, each in [*module.named_buffers(recurse=False)]:
            if "inv_freq" in name:
                setattr(module, name, each * (1 + _FREQUENCY_ROUNDOFF * torch.randn(each.shape, generator=random)))
    return other.eval()


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    """Keeps each tensor that enters or leaves a module, and follows what it was computed from."""

    def __init__(self, inputs: Tensors) -> None:
        super().__init__()
        self.found: list[tuple[InnerTensor, Array]] = []
        self._running: list[tuple[str, str]] = []
        self._reads, self._kept = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        mask, tokens = inputs.get(Role.MASK), inputs.get(Role.TOKENS)
        self._padding = None if mask is None or tokens is None or mask.all() else mask[:, -tokens.shape[1] :] == 0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        operands = (each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor))
        if reads := frozenset[int]().union(*(self._reads.get(each, ()) for each in operands)):
            for each in filter(_is_float, tree_leaves(args[0] if func is torch.Tensor.__setitem__ else result)):
                self._reads[each] = reads
        return result

    def enter(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        if self._running:
            self._keep(f"the input of {path}", tree_leaves((args, kwargs)))
        self._running.append((path, type(module).__name__))

    def leave(self, module: Any, args: Any, output: Any) -> None:
        leaves = tree_leaves(output)
        # Attention also gives its weights, which few runtimes ever hold.
        self._keep(self._running[-1][0], leaves if "Rotary" in type(module).__name__ else leaves[:1])
        self._running.pop()

    def _keep(self, name: str, values: Sequence[Any]) -> None:
        for tensor in filter(_is_float, values):
            reads = self._reads.get(tensor, frozenset())
            if isinstance(tensor, torch.nn.Parameter) or self._kept.get(tensor) == reads or not tensor.numel():
                continue
            array, (path, kind) = tensor.numpy(), self._running[-1]
            if self._padding is not None and array.shape[:2] == self._padding.shape:  # Any value will do there.
                array = array.copy()
                array[self._padding] = np.nan
            self._reads[tensor] = self._kept[tensor] = frozenset([len(self.found)])
            self.found.append((InnerTensor(name, array.shape, kind, path, tuple(sorted(reads))), kept_of(array)))
