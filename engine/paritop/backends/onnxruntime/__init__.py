"""Reading, running and inspecting ONNX files with ONNX Runtime."""
