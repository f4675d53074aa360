"""The accelerated EM solver and its multistart search."""
