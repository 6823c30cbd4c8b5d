"""What the models are fed: random samples, tensor files, images and recordings."""
