"""The seven numbered panels, and the area that arranges them. They draw what they are given, and do no I/O."""
