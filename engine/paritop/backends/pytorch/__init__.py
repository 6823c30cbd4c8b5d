"""Reading, running and inspecting exported programs with PyTorch."""
