"""The live loop: watching the folder, planning and scheduling checks, rerunning converters and publishing events."""
