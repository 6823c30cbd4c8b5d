"""Looking inside a pair of decoders that are stepped through scripts."""
