"""Factor matching, row densities, held-out likelihood, parallel analysis and serial dependence."""
