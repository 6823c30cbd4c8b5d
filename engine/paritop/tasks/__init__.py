"""What a task makes of both models' outputs: answers, agreement and scores. All of it is pure."""
