"""Running code around the loading of a module.

A finder or a loader will not do: after an exception from one, Python forgets a package, and keeps
its submodules. So this wraps the function that `import` and `import_module` both call.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any


@cache
def around_imports(block: Callable[[str], AbstractContextManager[None]]) -> None:
    """From now on, load each module inside the `block` for its name. A second call adds nothing."""
    machinery = vars(sys.modules["_frozen_importlib"])
    original = machinery["_find_and_load"]

    def load(name: str, *others: Any, **options: Any) -> Any:
        if name in sys.modules:
            return original(name, *others, **options)
        with block(name):
            return original(name, *others, **options)

    # Tracebacks and warnings know the frames that they leave out by this file name.
    load.__code__ = load.__code__.replace(co_filename=original.__code__.co_filename)
    machinery["_find_and_load"] = load
