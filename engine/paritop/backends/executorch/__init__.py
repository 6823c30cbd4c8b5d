"""Reading, running and inspecting .pte files with ExecuTorch."""
