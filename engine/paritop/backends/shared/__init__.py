"""What the backends of all runtimes share. Nothing here imports a runtime."""
