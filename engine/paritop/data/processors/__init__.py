"""Hugging Face's image processors and feature extractors, which transformers runs in a process of its own."""
