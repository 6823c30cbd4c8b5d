"""Decoders: models that write a token at a time. Each is stepped in one way, from tokens to logits."""
