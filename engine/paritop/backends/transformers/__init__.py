"""Hugging Face folders, on transformers and in float32."""
