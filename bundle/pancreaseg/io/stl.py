"""Binary STL in LPS millimetres, which is what 3D Slicer assumes and what the header says."""

from pathlib import Path

import numpy as np

from pancreaseg.files import atomic
from pancreaseg.geometry.scan import LPS_TO_RAS

RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("spare", "<u2")])


def write_stl(path: Path, triangles_ras: np.ndarray) -> None:
    """`triangles_ras` is (faces, 3, 3), each wound anticlockwise as seen from outside."""
    records = np.zeros(len(triangles_ras), RECORD)
    records["corners"] = corners = triangles_ras @ LPS_TO_RAS[:3, :3]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    records["normal"] = normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12)
    with atomic(path) as partial:
        partial.write_bytes(b"pancreaseg SPACE=LPS".ljust(80) + len(records).to_bytes(4, "little") + records.tobytes())
