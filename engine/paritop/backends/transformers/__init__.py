"""Hugging Face folders, on transformers and in float32.

The libraries read these variables when they are imported: they report nothing, and fetch no file and no kernel.
"""

import os
import sys

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")
for unused in ("kernels", "torchao"):  # transformers would import them if it found them, which takes time and memory.
    sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
