"""One description for each model file format and for each runtime. This imports no runtime, and not NumPy."""
