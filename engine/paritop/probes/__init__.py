"""Choosing inputs from the two graphs, each for a reason that a user can read, and running them. See docs/probes.md."""
