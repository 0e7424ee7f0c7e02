"""What a back end of your own is written against, and the tests that it must pass.

`__init__.pyi` lists the names. Each is imported when it is first used, so only `Contract` needs pytest.
"""

import sys

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "pytest" in sys.modules:  # A failed assertion then shows its values.
    sys.modules["pytest"].register_assert_rewrite(f"{__name__}.contract")
