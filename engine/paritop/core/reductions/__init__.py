"""What a worker makes of a large tensor, so that the tensor itself need not move."""
