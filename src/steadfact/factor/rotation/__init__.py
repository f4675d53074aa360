"""Orthogonal and oblique rotations of loadings."""
