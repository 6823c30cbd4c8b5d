"""GGUF files, on llama.cpp."""

import os

# Its threads meet after every node. On a busy machine OpenMP's long spin there makes a token 100 times slower.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
