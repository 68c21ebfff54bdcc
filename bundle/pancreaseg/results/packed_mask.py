"""A binary mask in a form that is small enough to store in a report."""

import base64
import math
import zlib
from typing import Self

import numpy as np
from pydantic import BaseModel

from pancreaseg.geometry import boxes


class PackedMask(BaseModel, frozen=True):
    """The bounding box in the scan's indices, and its voxels in C order as bits, deflated and in Base64."""

    start: list[int]
    size: list[int]
    data: str

    @classmethod
    def from_array(cls, mask: np.ndarray) -> Self:
        """Pack the non-zero voxels of a 3D array."""
        box = boxes.bounding_box(mask) or (slice(0, 0),) * 3
        data = base64.b64encode(zlib.compress(np.packbits(mask[box] > 0).tobytes())).decode()
        return cls(start=boxes.starts(box).tolist(), size=list(mask[box].shape), data=data)

    def unpack_bits(self) -> bytes:
        """Return the bits, which unlike `data` do not depend on the version of zlib."""
        return zlib.decompress(base64.b64decode(self.data))

    def to_array(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask as a boolean array of the scan's `shape`."""
        mask = np.zeros(shape, bool, order="F")
        box = tuple(slice(start, start + size) for start, size in zip(self.start, self.size))
        bits = np.unpackbits(np.frombuffer(self.unpack_bits(), np.uint8), count=math.prod(self.size))
        mask[box] = bits.reshape(self.size)
        return mask
