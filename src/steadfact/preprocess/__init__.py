"""Steps for `preprocess=`. Each is fitted to the data of one fit, and leaves NaN unchanged."""

from steadfact.preprocess.steps import CLR, Center, Scale, Step, UnitNorm

__all__ = ["CLR", "Center", "Scale", "Step", "UnitNorm"]
