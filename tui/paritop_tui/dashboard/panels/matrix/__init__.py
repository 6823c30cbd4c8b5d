"""The first panel, which has a row for each converted model and a column for each target."""
