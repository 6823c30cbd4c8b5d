"""What the backend asks of torch. Each method takes and gives only JSON values and arrays."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import archive, interpreter
from .outline import is_fed, outline, state_writes, stored_values

Answer = tuple[Any, dict[str, Any]]


class _Program:
    def __init__(self, path: str) -> None:
        self.exported = archive.load(path)
        self.inputs = [each for each in self.exported.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        self._stored = stored_values(self.exported)
        self.initial = {name: self._stored[name].detach().clone() for _, name in state_writes(self.exported)}

    @cached_property
    def module(self) -> Any:
        return self.exported.module()

    @cached_property
    def inspectable(self) -> Any:
        return interpreter.without_shared_writes(self.exported)

    @cached_property
    def examples(self) -> dict[str, Any]:
        if not self.exported.example_inputs:
            return {}
        args, kwargs = self.exported.example_inputs
        structure = self.exported.call_spec.in_spec
        order = pytree.tree_unflatten([0] * structure.num_leaves, structure)[1]
        leaves = pytree.tree_leaves((args, {key: kwargs[key] for key in order}))
        return {spec.arg.name: leaf for spec, leaf in zip(self.inputs, leaves) if is_fed(spec)}  # noqa: B905

    def reset(self) -> None:
        for name, value in self.initial.items():
            self._stored[name].copy_(value)


class TorchService:
    """Answers the backend's requests.

    It caches the last program, since describing, loading and inspecting one follow each other. It also keeps the one
    that is loaded, which goes on being run after its file is gone.
    """

    def __init__(self) -> None:
        self._programs: dict[str, _Program] = {}
        self._loaded = ""
        self._usual_threads = torch.get_num_threads()

    def answer(self, method: str, path: str, details: Any, tensors: dict[str, Any]) -> Answer:
        self._loaded = path if method == "reset" else self._loaded
        if path not in self._programs:
            self._programs = {key: each for key, each in self._programs.items() if key == self._loaded}
            self._programs[path] = _Program(path)
        with torch.no_grad():
            answer: Answer = getattr(self, f"_{method}")(self._programs[path], details, tensors)
        return answer

    def _outline(self, program: _Program, inspectable: bool, _: Any) -> Answer:
        return outline(program.inspectable if inspectable else program.exported, program.examples), {}

    def _stored(self, program: _Program, details: Any, _: Any) -> Answer:
        """The values of these stored tensors. Mutable buffers have their first values."""
        inspectable, names = details
        stored = {**stored_values(program.inspectable if inspectable else program.exported), **program.initial}
        return None, {name: interpreter.to_numpy(stored[name]) for name in names}

    def _example(self, program: _Program, *_: Any) -> Answer:
        return None, {name: interpreter.to_numpy(value) for name, value in program.examples.items()}

    def _reset(self, program: _Program, threads: int | None, _: Any) -> Answer:
        torch.set_num_threads(threads or self._usual_threads)
        program.reset()
        return None, {}

    def _run(self, program: _Program, _: Any, inputs: dict[str, Any]) -> Answer:
        """Run the untouched program, with its own checks on the inputs' sizes. The outputs are numbered."""
        recorded = {node.name: node.meta.get("val") for node in program.exported.graph.nodes}
        flat = [
            interpreter.to_torch(inputs[spec.arg.name], recorded[spec.arg.name]) if is_fed(spec) else spec.arg.value
            for spec in program.inputs
        ]
        args, kwargs = pytree.tree_unflatten(flat, program.exported.call_spec.in_spec)
        results = pytree.tree_leaves(program.module(*args, **kwargs))
        returned = [each for each in program.exported.graph_signature.output_specs if each.kind.name == "USER_OUTPUT"]
        kept = [value for spec, value in zip(returned, results) if is_fed(spec)]  # noqa: B905
        return None, {str(index): interpreter.to_numpy(value) for index, value in enumerate(kept)}

    def _evaluate(self, program: _Program, details: Any, tensors: dict[str, Any]) -> Answer:
        """Compute the values of some nodes.

        Each tensor's name starts with its group: 0 for inputs, 1 for overrides and 2 for constants.
        """
        names, edits = details
        inputs, overrides, constants = (
            {name[2:]: array for name, array in tensors.items() if name[0] == group} for group in "012"
        )
        program.reset()
        runner, exported = interpreter.NodeRunner(edits, constants), program.inspectable
        return None, interpreter.evaluate(exported.graph, stored_values(exported), inputs, overrides, names, runner)
