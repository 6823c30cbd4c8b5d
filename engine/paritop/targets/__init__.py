"""Where a model runs: on the host, on an adb device, or through a vendor's program on a device."""
