"""Mending a lossy conversion: what each rounding costs, and the cheapest mixed-precision file that passes."""
