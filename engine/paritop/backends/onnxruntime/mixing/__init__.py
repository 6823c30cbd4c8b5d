"""Writing an ONNX file in which some operators and constants round less."""
