"""What the dashboard knows, built from the engine's events. Nothing here draws."""
