"""The screens that open over the panels and take the keys until they close."""
