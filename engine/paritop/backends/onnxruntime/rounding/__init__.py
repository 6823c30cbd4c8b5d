"""Where an ONNX model rounds, and how to take that out. Nothing here imports the runtime."""
