"""The part of the TensorFlow backend that handles Keras files."""
