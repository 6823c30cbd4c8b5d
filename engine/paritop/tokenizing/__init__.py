"""Reading a model's tokenizer, to feed it texts and to compare its conversion's with it."""
