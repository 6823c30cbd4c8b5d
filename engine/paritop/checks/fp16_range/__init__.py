"""Whether a float32 file's tensors would fit float16 on the user's data, which a GPU usually computes in."""
