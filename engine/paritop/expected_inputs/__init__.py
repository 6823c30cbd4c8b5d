"""Which inputs a source takes, worked out from the source alone, and whether a conversion was calibrated on those."""
