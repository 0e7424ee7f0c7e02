"""tunefleet finds the fastest correct configuration of a compute kernel.

`__init__.pyi` lists the public interface; the modules and subpackages are internal. Each name is imported when it is
first used, because `tune --help` and every child process import this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
