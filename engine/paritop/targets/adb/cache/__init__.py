"""What the host builds and downloads for devices: the runner and the runtimes' libraries."""
