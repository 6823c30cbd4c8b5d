"""Which inner tensor of the conversion is which of the source, by their values."""
