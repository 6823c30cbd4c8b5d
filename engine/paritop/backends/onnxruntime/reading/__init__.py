"""An ONNX file as nodes and tensors. Nothing here imports the runtime."""
