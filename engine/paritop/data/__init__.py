"""The user's real data: reading it, and turning each sample into what a model takes."""
