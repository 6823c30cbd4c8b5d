"""From measured errors to a verdict. Nothing here runs a model or reads a file."""
