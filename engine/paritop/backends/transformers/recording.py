"""The ATen operators of one eager run, as an FX graph. Unlike an export, that is quick and works for any model.

In inference mode torch hands over whole operators, such as `linear` and `layer_norm`, as an export has them.
"""

import linecache
import operator
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from paritop.backends.pytorch.inspector import program_of
from paritop.backends.pytorch.standalone.interpreter import NodeRunner, evaluate
from paritop.backends.pytorch.standalone.outline import graph_outline, written_in_place
from paritop.backends.shared.aten.graph_reader import AtenGraphReader
from paritop.core.tensors import Tensors

_ATEN: Any = torch.ops.aten
_IN_ANY_LAYOUT = {_ATEN.view.default: _ATEN.reshape.default, _ATEN.view_as.default: _ATEN.reshape_as.default}
"""Views are recorded as reshapes, since a tensor that is put in place of another need not have its strides."""

Values = dict[str, Any]
"""torch's tensors, by name."""


class EagerMode(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and guarding against that imports the compiler."""
        return False


@dataclass
class _Memory:
    """What a tensor shares with its views."""

    node: Any
    """The node that has the memory's current contents."""
    layout: tuple[Any, Any, int]
    writes: int = 0


class RunRecorder(EagerMode):
    """Records a run as an FX graph. Nodes are named by module and operator, so names hold in a run on other inputs."""

    def __init__(self, model: Any, run: Callable[[Values], Values], inputs: Values) -> None:
        super().__init__()
        self.graph = torch.fx.Graph()
        self.stored: Values = {}
        """The weights and other constants that the outputs depend on."""
        self._weights = {id(each): name for name, each in (*model.named_buffers(), *model.named_parameters())}
        self._nodes, self._memories = WeakIdKeyDictionary(), WeakIdKeyDictionary()
        self._modules, self._counts = [("", type(model).__name__)], Counter[str]()
        self._inputs = [self._note(tensor, self._add(name, None)) for name, tensor in inputs.items()]
        with ExitStack() as stack, torch.inference_mode():
            for name, module in model.named_modules():
                place = name, type(module).__name__
                stack.enter_context(module.register_forward_pre_hook(lambda *_, at=place: self._modules.append(at)))
                stack.enter_context(module.register_forward_hook(self._leave, always_call=True))
            with self:
                outputs = run(inputs)
            self._outputs = {name: self._node(tensor) for name, tensor in outputs.items()}
        kept = {*self._inputs, *self._outputs.values()}
        for node in reversed(self.graph.nodes):
            if not node.users and node not in kept:
                self.stored.pop(node.name, None)
                self.graph.erase_node(node)

    def reader(self) -> AtenGraphReader:
        outline = graph_outline(self, self.stored, [])

        def spec(name: str, node: Any) -> dict[str, Any]:
            return {"name": name, **outline["tensors"][node.name]}

        outline["inputs"] = [spec(node.name, node) for node in self._inputs]
        outline["outputs"] = [(node.name, spec(name, node)) for name, node in self._outputs.items()]
        return AtenGraphReader(program_of(outline), lambda name: self.stored[name].detach().numpy())

    def evaluate(self, groups: tuple[Tensors, Tensors, Tensors], names: list[str], edits: dict[str, Any]) -> Tensors:
        inputs, overrides, constants = groups
        with torch.inference_mode():
            return evaluate(self.graph, self.stored, inputs, overrides, names, NodeRunner(edits, constants))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = args, kwargs or {}
        tensors = [each for each in pytree.tree_leaves(given) if isinstance(each, torch.Tensor)]
        nodes = {id(each): self._node(each) for each in tensors}
        result = function(*args, **given[1])
        is_many = isinstance(result, list | tuple)
        if not (is_many or isinstance(result, torch.Tensor)) or (
            id(result) in nodes and not function._schema.is_mutable
        ):
            return result
        operands = pytree.tree_map_only(torch.Tensor, lambda each: nodes[id(each)], given)
        node = self._add(function.overloadpacket.__name__.strip("_"), _IN_ANY_LAYOUT.get(function, function), *operands)
        for at, each in enumerate(result if is_many else ()):
            if isinstance(each, torch.Tensor):
                self._note(each, self._add(f"{node.name.rpartition('/')[2]}[{at}]", operator.getitem, (node, at)))
        if not is_many:
            self._note(result, node)
            if written_in_place(node) and torch.Tag.inplace_view not in function.tags:
                self._write(result, node)
        return result

    def _leave(self, *_: Any) -> None:
        self._modules.pop()

    def _add(self, name: str, function: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Add a node. With no function it is an input or a constant, and keeps its name."""
        module = self._modules[-1]
        name = f"{module[0]}/{name}".lstrip("/") if function else name
        node = self.graph.create_node(
            "call_function" if function else "placeholder", function or "x", args, kwargs, "x"
        )
        node.name = f"{name}_{self._counts[name]}" if self._counts[name] else name
        self._counts[name] += 1
        node.meta.update(nn_module_stack={"": module}, stack_trace=_caller())
        return node

    def _note(self, tensor: Any, node: Any) -> Any:
        node.meta["val"] = torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        memory = self._memories.setdefault(tensor.untyped_storage(), _Memory(node, _layout(tensor)))
        self._nodes[tensor] = node, memory.writes
        return node

    def _node(self, tensor: Any) -> Any:
        """The node that has the tensor's current values."""
        if tensor not in self._nodes:
            return self._note(tensor, self._constant(tensor))
        (node, writes), memory = self._nodes[tensor], self._memories[tensor.untyped_storage()]
        if writes == memory.writes:
            return node
        if _layout(tensor) == memory.layout:
            return self._note(tensor, memory.node)
        return self._note(tensor, self._add("take", _ATEN.take.default, (memory.node, self._places(tensor, memory))))

    def _constant(self, tensor: Any) -> Any:
        name = self._weights.get(id(tensor))
        node = self._add(name or f"{self._modules[-1][0]}/constant".lstrip("/"), None)
        self.stored[node.name] = node.meta["val"] = tensor if name else tensor.clone()
        return node

    def _write(self, tensor: Any, node: Any) -> None:
        """Record a write to a tensor.

        A graph has no shared memory, so a write to a view makes a new version of its base.
        """
        memory = self._memories[tensor.untyped_storage()]
        if _layout(tensor) == memory.layout:
            memory.node = node
        else:
            whole = self._add("put", _ATEN.put.default, (memory.node, self._places(tensor, memory), node))
            whole.meta["val"], memory.node = memory.node.meta["val"], whole
        memory.writes += 1
        self._nodes[tensor] = node, memory.writes

    def _places(self, view: Any, memory: _Memory) -> Any:
        """A constant with the positions of a view's elements in its flattened base."""
        places = torch.zeros(view.untyped_storage().nbytes() // view.element_size(), dtype=torch.int64)
        whole = places.as_strided(*memory.layout)
        whole.copy_(torch.arange(whole.numel()).view(whole.shape))
        return self._constant(places.as_strided(*_layout(view)))


def _layout(tensor: Any) -> tuple[Any, Any, int]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _caller() -> str:
    """The line that asked torch for an operator, as in a traceback."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("torch.", __name__)):
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    return f'File "{file}", line {line}, in forward\n{linecache.getline(file, line)}'
