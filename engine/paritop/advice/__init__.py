"""What to keep in float: ranking the operators of a lossy conversion, and testing the proposal."""
