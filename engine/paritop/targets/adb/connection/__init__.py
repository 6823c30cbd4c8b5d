"""Talking to the adb server and to one device: commands, shells and the heartbeat."""
