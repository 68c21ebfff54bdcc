"""CT rendered from multi-organ label maps, to teach the networks the gland's neighbours. It is never scored.

`body` prepares a map once. For each scan, `disease` alters a real gland, `arrangement` warps the body round it, and
`appearance` gives the tissues their HU. Positions are (z, y, x) in millimetres from the centre of the gland.
"""
