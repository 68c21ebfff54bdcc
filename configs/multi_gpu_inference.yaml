# An overlay on inference.yaml, for torchrun. Each rank takes every n-th scan, and rank 0 writes the one summary.
distributed: true
