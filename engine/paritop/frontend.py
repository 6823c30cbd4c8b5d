"""What the command line and the dashboard need from the engine beyond its public API.

`frontend.pyi` lists the names. Each is imported when it is first used, so a command loads only the parts of the engine
that it needs, and the dashboard paints before the engine has loaded. Unlike the public API, they may change in any
release.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("paritop", __file__)
