"""Studies made of several training runs: cross-validation and ablations."""
