"""Child processes: runtime workers and their pools, users' functions and commands, and the approval that those need."""
