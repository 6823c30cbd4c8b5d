"""Many small architectures with random weights, and sets of their conversions whose truth is known."""
