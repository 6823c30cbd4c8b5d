"""Which checks run, in what order, and which run again."""
