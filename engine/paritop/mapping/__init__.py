"""Which input or output of the conversion is which of the source, and in what layout."""
