"""What the panels say about a cell, as Rich text. These are pure functions of the dashboard's state."""
