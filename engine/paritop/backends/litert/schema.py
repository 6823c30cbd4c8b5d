"""TFLite's FlatBuffers schema: LiteRT's copy, or TensorFlow's where there is no LiteRT."""

try:
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    from tensorflow.lite.python import schema_py_generated as schema

__all__ = ["schema"]
