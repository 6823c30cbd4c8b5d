"""TFLite files on the interpreter inside TensorFlow: those with Flex operators, and all where LiteRT is missing."""

import warnings
from importlib.util import find_spec
from typing import Any

from paritop.backends.litert.interpreter import InterpreterApi, LoadedTfliteModel, flex_error
from paritop.backends.litert.model_file import TfliteFile
from paritop.backends.tensorflow.safety import check_nodes
from paritop.backends.tensorflow.startup import tf
from paritop.core.runtime_options import RuntimeOptions
from paritop.errors import UnavailableError

_TITLE = f"TensorFlow {tf.__version__}"


def start(file: TfliteFile, chosen: RuntimeOptions, content: bytes | None = None) -> LoadedTfliteModel:
    # The kernel that runs is the one in the NodeDef, whatever the file calls the operator.
    check_nodes(map(tf.compat.v1.NodeDef.FromString, file.flex_nodes()))
    if not hasattr(tf.lite, "Interpreter"):
        lacking = UnavailableError(f"{_TITLE} has no TFLite interpreter. Install ai-edge-litert")
        raise flex_error(file, _TITLE) if file.flex_ops else lacking
    experimental = tf.lite.experimental
    running = LoadedTfliteModel(
        InterpreterApi(_TITLE, _interpreter, experimental.OpResolverType, experimental.load_delegate),
        file,
        chosen,
        content,
    )
    if file.flex_ops:
        running.notes.append(f"{_TITLE} runs its Flex operators: {', '.join(file.flex_ops)}")
    elif not find_spec("ai_edge_litert"):
        running.notes.append(f"LiteRT is not installed, so the interpreter of {_TITLE} runs it")
    return running


def _interpreter(**options: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):  # It is deprecated in favour of LiteRT, which has no Flex.
        return tf.lite.Interpreter(**options)
