"""Real adb devices with no hardware: Debian's adbd and an adb server, in namespaces of their own."""
