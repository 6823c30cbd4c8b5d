"""What a `Graph` says about how its model is called: its signature, its edge cases and its precision."""
