"""Are the conversion's constants the source's, rounded? Every element is read, and no input is needed."""
