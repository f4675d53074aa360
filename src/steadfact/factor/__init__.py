"""Factor analysis by EM."""
