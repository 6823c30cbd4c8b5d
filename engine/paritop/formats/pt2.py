"""Programs that `torch.export.save` wrote, and the other files that PyTorch users have in their place."""

import zipfile
from contextlib import closing
from pathlib import Path

from paritop.core.pt2.archive import Archive, ArchiveError, reading
from paritop.core.pt2.code import code_in
from paritop.errors import ModelError
from paritop.formats.description import ZIP_MAGIC, Format
from paritop.formats.runtimes.pytorch import PYTORCH

_EXPORT = "torch.export.save(torch.export.export(model.eval(), example_inputs), 'model.pt2')"


def _what_it_holds(path: Path) -> str:
    """What a PyTorch file is if it is no usable .pt2, or "".

    It reads only the archive's names, and unpickles nothing.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        names = set()
    if "archive_format" in names or "serialized_exported_program.json" in names:
        return "" if path.suffix.lower() == ".pt2" else "is an exported program. Rename it to end in .pt2"
    if "constants.pkl" in names:
        return f"is TorchScript, which paritop does not run. Export the module that it was made from: {_EXPORT}"
    if "data.pkl" in names or path.suffix.lower() != ".pt2":
        return f"is a checkpoint: it holds weights, and no graph. Load it into your model, and export that: {_EXPORT}"
    return ""


def _code_in(path: Path) -> str:
    try:
        with reading(), closing(Archive(path)) as archive:
            code = code_in(archive)
    except ArchiveError as problem:
        raise ModelError(str(problem)) from None
    return f"{' and '.join(code.parts)} (SHA-256 {code.digest})" if code else ""


FORMAT = Format(
    name="pt2",
    title="PyTorch .pt2",
    runs_on=(PYTORCH,),
    conversion_order=0,
    only_converted_from=True,
    suffixes=(".pt2",),
    containers=(ZIP_MAGIC,),
    code_in=_code_in,
    near_misses=(".pt", ".pth", ".ckpt", ".torchscript"),
    why_not_a_model=_what_it_holds,
)
