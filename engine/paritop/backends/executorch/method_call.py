"""What a program in C++ must know to call a method. ExecuTorch's Python runtime works most of it out by itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from executorch.exir import schema

from paritop.backends.executorch import model_file
from paritop.core.signature import Signature
from paritop.core.tensors import TensorSpec


def with_call(signature: Signature, plan: Any, file: Any) -> Signature:
    inputs, outputs = ([plan.values[index].val for index in side] for side in (plan.inputs, plan.outputs))
    others = ((at, model_file.plain(each)) for at, each in enumerate(inputs) if not isinstance(each, schema.Tensor))
    return replace(
        signature,
        inputs=_placed(signature.inputs, inputs),
        outputs=_placed(signature.outputs, outputs),
        fixed_arguments=tuple((at, str(value) if isinstance(value, list) else value) for at, value in others),
        method="" if plan is file.program.execution_plan[0] else plan.name,
    )


def _placed(specs: Sequence[TensorSpec], values: Sequence[Any]) -> tuple[TensorSpec, ...]:
    orders = {at: tuple(each.dim_order) for at, each in enumerate(values) if isinstance(each, schema.Tensor)}
    return tuple(
        replace(spec, memory_order=() if order == tuple(sorted(order)) else order, place=None if at == index else at)
        for index, (spec, (at, order)) in enumerate(zip(specs, orders.items(), strict=True))
    )
