"""A check on the user's data: feeding it, stepping a decoder through it, and scoring the task."""
