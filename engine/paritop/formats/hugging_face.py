"""The folder that `save_pretrained` writes: a configuration, and weights in safetensors or a pickle."""

import hashlib
import json
from pathlib import Path

from paritop.core.folder_code import CONFIG, PICKLES, SAFETENSORS, own_classes, weight_files
from paritop.core.listing import matching
from paritop.errors import ModelError
from paritop.formats.description import ZIP_MAGIC, Format
from paritop.formats.runtimes.transformers import TRANSFORMERS

_PICKLE_MAGIC = b"\x80\x02"
_ADAPTER = "adapter_config.json"
_MERGE = "Merge it into its base model with `merge_and_unload()`, and save that in a folder of its own"


def _code_in(folder: Path) -> str:
    if (folder / _ADAPTER).exists():
        raise ModelError(f"it has a PEFT adapter beside its weights. {_MERGE}")
    classes = own_classes(folder)
    for module in (name.rpartition(".")[0] for name in classes.values()):
        if not module.isidentifier() or not (folder / f"{module}.py").is_file():
            raise ModelError(f"its own code, {module}.py, is not in the folder. Copy it there, with what it imports")
    files = matching(folder, "*.py") if classes else []
    files += [each for each in weight_files(folder) if each.suffix != ".safetensors"]
    digest = hashlib.sha256(json.dumps(classes).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    names = [each.name if each.suffix == ".py" else f"the pickle {each.name}" for each in files]
    return f"{', '.join(names)} (SHA-256 {digest.hexdigest()})" if files else ""


FORMAT = Format(
    name="hugging_face",
    title="a Hugging Face folder",
    plural="Hugging Face folders",
    runs_on=(TRANSFORMERS,),
    conversion_order=-10,
    only_converted_from=True,
    folder_marker=CONFIG,
    folder_weights=(*SAFETENSORS, *PICKLES),
    folder_files=(
        *("*.index.json", "generation_config.json", "*.py", _ADAPTER),
        *("modules.json", "[1-9]_*/config.json", "[1-9]_*/model.safetensors"),  # Those of sentence-transformers.
    ),
    containers=(ZIP_MAGIC, _PICKLE_MAGIC),
    code_in=_code_in,
    near_misses=("adapter_model.safetensors", "adapter_model.bin"),
    why_not_a_model=lambda path: f"is a PEFT adapter, and no whole model. {_MERGE}",
)
