"""The code that runs inside host workers. Nothing else may import it, because it loads the runtimes.

Each runtime has a folder, whose `backend.py` defines a `BACKEND` to the contract in `paritop.core.backend`.
"""
