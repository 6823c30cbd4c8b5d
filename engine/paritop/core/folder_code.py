"""What loading a Hugging Face folder would run, found without importing transformers.

The approval and the worker both go by this, so the worker runs nothing that was not asked about.
"""

import importlib.util
import json
from functools import cache
from pathlib import Path
from typing import Any

from paritop.core.listing import matching
from paritop.errors import ModelError

CONFIG = "config.json"
SAFETENSORS = ("model.safetensors", "model*-of-*.safetensors")
PICKLES = ("pytorch_model.bin", "pytorch_model-*-of-*.bin")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise ModelError(f"{path.name} is missing. Download or save the model again") from None
    except (ValueError, RecursionError) as problem:
        raise ModelError(f"{path.name} is damaged ({problem}). Download or save it again") from None


def read_table(path: Path) -> dict[str, Any]:
    if not isinstance(found := read_json(path), dict):
        raise ModelError(f"{path.name} holds no settings. Download or save it again")
    return found


def weight_files(folder: Path) -> list[Path]:
    """The weight files that transformers would load from the folder."""
    return next(filter(None, (matching(folder, each) for each in (*SAFETENSORS, *PICKLES))), [])


def own_classes(folder: Path) -> dict[str, str]:
    """The folder's `auto_map`, as MODULE.CLASS. It is empty where transformers has the model itself."""
    config = read_table(folder / CONFIG)
    mapped, saved_as = config.get("auto_map"), config.get("architectures")
    found = {
        key: name.rpartition("--")[2]
        for key, name in (mapped.items() if isinstance(mapped, dict) else ())
        if isinstance(name, str) and key.startswith(("AutoModel", "AutoConfig"))
    }
    models = [name.rpartition(".")[2] for key, name in found.items() if key != "AutoConfig"]
    if isinstance(saved_as, list) and saved_as and saved_as[0] in models:
        models = saved_as[:1]
    is_built_in = not found or all(f'"{name}"' in _built_in() for name in (config.get("model_type"), *models))
    return {} if is_built_in else found


@cache
def _built_in() -> str:
    """The source of transformers' table of model types and classes. Importing it takes seconds."""
    spec = importlib.util.find_spec("transformers")
    table = Path(spec.origin).parent / "models/auto/modeling_auto.py" if spec and spec.origin else None
    return table.read_text(encoding="utf-8") if table and table.is_file() else ""
