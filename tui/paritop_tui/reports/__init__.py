"""The report that `check` prints, and those written as files. docs/reports.md describes each kind."""
