"""Starting TensorFlow: quiet, on the CPU, and as the backend of Keras. Import `tf` from here."""

import os
from typing import Any

os.environ.update(
    KERAS_BACKEND="tensorflow",
    CUDA_VISIBLE_DEVICES="-1",
    TF_CPP_MIN_LOG_LEVEL="3",
    # Without this, the first model to run fixes the number of threads for the life of the process.
    TF_OVERRIDE_GLOBAL_THREADPOOL="1",
)

import tensorflow as tf
from tensorflow.python.eager import context

__all__ = ["eager_context", "restart_eager", "session_config", "tf"]

tf.get_logger().setLevel("ERROR")
tf.config.set_visible_devices([], "GPU")


def eager_context() -> object:
    """TensorFlow's eager context, which is a new object after every restart."""
    return context.context()


def restart_eager(threads: int | None) -> bool:
    """Give eager execution this many threads, and say whether that cost every tensor made so far."""
    if tf.config.threading.get_intra_op_parallelism_threads() == (threads or 0):
        return False
    context._reset_context()
    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(threads or 0)
    return True


def session_config(threads: int | None) -> Any:
    return tf.compat.v1.ConfigProto(
        device_count={"GPU": 0}, allow_soft_placement=True, intra_op_parallelism_threads=threads or 0
    )
