"""Saving a TFLite file again with another subgraph for one signature, and all else as it was."""

import zipfile
from copy import copy
from pathlib import Path
from typing import IO, Any

from paritop.backends.litert.earlier_rounding import METADATA_NAME, apply_record, record_of
from paritop.backends.litert.model_file import TfliteFile, numbers, reading, tables
from paritop.backends.litert.packing import TflitePacker
from paritop.backends.litert.schema import schema
from paritop.backends.litert.subgraph import TfliteSubgraph, read_subgraph

_BY_POSITION = (b"model_control_dependencies", b"OfflineMemoryAllocation")
"""Optional metadata that is dropped, since it names operators or tensors by their positions, which change."""


class TfliteSaver:
    def __init__(self, file: TfliteFile, own: TfliteSubgraph) -> None:
        """`own` is the subgraph that is replaced."""
        self._file, known = file, dict[int, TfliteSubgraph]()
        called = {each.index for each in own.family}
        roots = {0, *(each.subgraph for each in file.entries.values())} | set(range(len(file.graphs))) - called
        with reading():
            for index in roots - {own.index}:
                read_subgraph(file, index, known)
            apply_record(file, list(known.values()))
        self._others = list(known.values())

    def save(self, top: TfliteSubgraph, path: Path) -> None:
        file, model = self._file, schema.ModelT()
        subgraphs = sorted([*top.family, *self._others], key=lambda each: each.index)
        packer = TflitePacker(subgraphs)
        model.description = file.model.Description()
        model.signatureDefs = [
            self._signature(schema.SignatureDefT.InitFromObj(each), packer)
            for each in tables(file.model, "SignatureDefs")
        ]
        entries = map(schema.MetadataT.InitFromObj, tables(file.model, "Metadata"))
        model.metadata = [each for each in entries if each.name not in (*_BY_POSITION, METADATA_NAME)]
        for each in model.metadata:
            each.buffer = packer.buffer(each.buffer, file.buffer(each.buffer))
        if (record := record_of(subgraphs)) is not None:
            model.metadata.append(entry := schema.MetadataT())
            entry.name, entry.buffer = METADATA_NAME, packer.buffer(METADATA_NAME, record)
        model.metadataBuffer = [packer.buffer(at, file.buffer(at)) for at in numbers(file.model, "MetadataBuffer")]
        with path.open("wb") as out:
            out.write(packer.packed(model))
            self._append_archive(out)

    def _signature(self, signature: Any, packer: TflitePacker) -> Any:
        before = self._file.graphs[signature.subgraphIndex]
        signature.subgraphIndex = [each.index for each in packer.subgraphs].index(signature.subgraphIndex)
        after = packer.tables[signature.subgraphIndex]
        ends = [*numbers(before, "Inputs"), *numbers(before, "Outputs")]
        places = dict(zip(ends, [*after.inputs, *after.outputs], strict=True))
        for port in (*(signature.inputs or ()), *(signature.outputs or ())):
            port.tensorIndex = int(places[port.tensorIndex])
        return signature

    def _append_archive(self, out: IO[bytes]) -> None:
        """Copy the zip archive that Ultralytics and TFLite Support keep after the model."""
        if zipfile.is_zipfile(self._file.path):
            with zipfile.ZipFile(self._file.path) as before, zipfile.ZipFile(out, "w") as after:
                for entry in before.infolist():
                    after.writestr(copy(entry), before.read(entry))
