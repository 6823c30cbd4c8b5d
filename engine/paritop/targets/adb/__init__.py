"""Devices attached through adb."""
