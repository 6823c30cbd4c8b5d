"""Reading, running and inspecting TFLite files with LiteRT."""
