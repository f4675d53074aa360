"""NUTS, its mass matrix, draw collection and convergence statistics. This package knows no model."""
