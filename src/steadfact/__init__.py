"""Latent-factor models that hold up: how many components, what they are, and whether they replicate."""

from importlib import import_module

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use.
_import_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `from steadfact import *` must not shadow scikit-learn.
__all__.remove("sklearn")


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("steadfact")
    if name == "blocks":
        # lazy_loader resolves only direct submodules.
        return import_module("steadfact.factor.priors.blocks")
    return _import_public_name(name)
