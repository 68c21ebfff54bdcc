"""The 2D networks, and the one module that holds a whole model."""
