"""One file for each kind of cue: how it is proposed, read and edited.

Every file here is imported, and so registered.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
