"""Reading, running and inspecting ncnn models."""
