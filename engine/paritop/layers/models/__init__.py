"""The two models under inspection, on the host or a device: their graphs, tensors and kernels."""
