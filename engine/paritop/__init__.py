"""paritop: does a converted model still compute the same thing?

The names in `__init__.pyi`, with those in `paritop.events` and `paritop.results`, are the public API. The rest may
change. Each is imported when it is first used, since workers and `paritop --help` need none of them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
