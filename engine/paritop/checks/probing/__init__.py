"""Running the probes of a check, once its samples are in."""
