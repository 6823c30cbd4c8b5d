"""All that imports torch. It also runs in the user's own Python, so it needs only torch, NumPy and `core.pt2`.

That may be Python 3.9.
"""
