"""All that imports torch. It also runs in the user's own Python, so it needs only torch and NumPy, and Python 3.9."""
