"""The sample files that need decoding. Each module here defines one `KIND`, and is found by itself."""

import importlib
import pkgutil

from graphq.formats.samples.kind import Kind

KINDS: list[Kind] = [
    importlib.import_module(f"{__name__}.{module.name}").KIND for module in pkgutil.iter_modules(__path__)
]
