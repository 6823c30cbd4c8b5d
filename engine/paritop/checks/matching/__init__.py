"""Running samples to settle which tensor is which, and in what layout, where names and shapes leave it open."""
