"""Loading a Hugging Face folder."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def read_config(folder: Path) -> Any:
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)


def model_class(config: Any) -> Any:
    """The one that the folder was saved from."""
    return getattr(transformers, next(iter(config.architectures or ()), ""), transformers.AutoModel)


@lru_cache(1)
def load_model(folder: Path) -> Any:
    """The last one is kept, since describing, running and inspecting it follow each other."""
    config = read_config(folder)
    model = model_class(config).from_pretrained(folder, config=config, dtype=torch.float32, local_files_only=True)
    return model.eval().requires_grad_(False)
