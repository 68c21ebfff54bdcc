"""Network 2's input: a slice, between the gland's maps in the slices below and above it."""

import torch


def guiding_offsets(depth: int) -> list[int]:
    return list(range(-depth, 0)) + list(range(1, depth + 1))


def neighbour_maps(gland: torch.Tensor, index: torch.Tensor, depth: int) -> torch.Tensor:
    """The maps (n, 2 * depth, y, x) that guide these slices of (z, y, x). Past either end, the edge slice stands in."""
    offsets = torch.tensor(guiding_offsets(depth), device=index.device)
    return gland[(index[:, None] + offsets).clamp(0, len(gland) - 1)]


def guided_input(image: torch.Tensor, maps: torch.Tensor, binary: bool) -> torch.Tensor:
    """`image` is (n, 1, y, x), normalised."""
    below, above = ((maps > 0.5).to(maps.dtype) if binary else maps).chunk(2, 1)
    return torch.cat([below, image, above], 1)
