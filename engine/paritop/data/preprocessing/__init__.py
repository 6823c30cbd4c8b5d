"""From a picture, a text or a sound to tensors, as the files beside the model ask."""
