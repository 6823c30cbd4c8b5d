"""Reading, running and inspecting OpenVINO IR and ONNX files with OpenVINO."""
