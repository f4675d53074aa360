"""Reading files in result format 1, which steadfact 0.5.0 wrote."""
