"""What takes the place of the NDK when the runner is linked for Android."""
