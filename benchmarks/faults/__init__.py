"""Putting one fault into a network, converting it for real, and seeing what paritop makes of it."""
