"""The model file formats, and the runtimes that run them. No runtime is imported here."""
