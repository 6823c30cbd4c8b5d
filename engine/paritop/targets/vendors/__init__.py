"""Running a model on a device through a program of the user's."""
