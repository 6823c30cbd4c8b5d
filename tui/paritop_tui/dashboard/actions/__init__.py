"""What the keys do. An action takes an `ActionContext`, and raises ParitopError to say why it does not apply."""
