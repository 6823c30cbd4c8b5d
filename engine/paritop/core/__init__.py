"""The types and helpers that every other package builds on: tensors, layouts, graphs, the wire protocol and paths."""
