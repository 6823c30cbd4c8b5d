"""Inputs that are read off the two graphs, each for a reason that a user can read. docs/probes.md lists them."""
