"""Reading, running and inspecting SavedModels, frozen graphs and Keras files with TensorFlow."""
