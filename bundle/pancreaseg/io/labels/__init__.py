"""Label files as people have them. Each is read as segments, which are then laid on a grid in patient space."""
