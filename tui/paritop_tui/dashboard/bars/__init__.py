"""The lines above and below the panels."""
