"""Graphs of ATen operators, which PyTorch and ExecuTorch both hold. Nothing here imports torch."""
