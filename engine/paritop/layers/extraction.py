"""Saving the operators at fault as a standalone test case."""

from pathlib import Path

from paritop.inputs.tensor_files import write_proto
from paritop.layers.operator_test import OperatorTest, OperatorTester


async def extract_operators(tester: OperatorTester, culprit: OperatorTest, destination: Path) -> None:
    """Write the operators at fault with the source's own values for them, in the layout of ONNX's test data."""
    source = tester.source
    names = [name for op in culprit.source_segment.ops for name in (*op.inputs, *op.outputs)]
    values = await source.values(list(dict.fromkeys(names)))
    (folder := destination / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    for role, tensors in zip(
        ("input", "output"), await source.extract(culprit.source_segment.ops, values, str(destination)), strict=True
    ):
        for position, name in enumerate(tensors):
            write_proto(folder / f"{role}_{position}.pb", name, values[name], "")
