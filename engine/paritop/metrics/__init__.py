"""Measuring the error between two tensors. These are pure functions on arrays."""
