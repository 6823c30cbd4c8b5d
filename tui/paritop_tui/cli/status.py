"""Exit statuses. Those of a finished check come from `Report.exit_status`."""

OK = 0
FAILED = DECLINED = 1
USAGE = 2
UNPROVEN = 3
INTERNAL = 70
SIGNALLED = 128
"""The status after a signal is this plus the signal's number, as shells report it."""
INTERRUPTED = 130
CLOSED_PIPE = 141
