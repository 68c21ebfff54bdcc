"""The Bayesian shape stage. Landmarks are (n, 3) arrays in millimetres, in (z, y, x) order."""
