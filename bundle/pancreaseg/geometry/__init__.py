"""The working grid, and the way back to the input's grid.

Patient space is RAS, in millimetres. A scan keeps the axis order of its file. Everything on the working grid is
indexed (z, y, x), with indices that grow towards superior, anterior and right. An affine maps the indices of an
array, in that array's own order, to patient space.
"""
