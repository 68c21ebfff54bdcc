"""Closed triangle meshes: from a volume, back to a volume, and their normals."""

import numpy as np
from scipy import sparse


def surface_of(volume: np.ndarray, spacing_mm: np.ndarray, level: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Vertices in mm from the first voxel's centre, and faces wound so that their normals point outward."""
    from skimage.measure import marching_cubes

    vertices, faces, _, _ = marching_cubes(np.pad(volume, 1), level, allow_degenerate=False)
    used, faces = np.unique(faces, return_inverse=True)
    vertices, faces = (vertices[used] - 1) * spacing_mm, faces.reshape(-1, 3)
    return vertices, faces if enclosed_volume(vertices, faces) > 0 else faces[:, ::-1].copy()


def enclosed_volume(vertices: np.ndarray, faces: np.ndarray) -> float:
    return float(np.linalg.det(vertices[faces]).sum() / 6)


class Topology:
    """What all the shapes of a model share. Methods take landmarks as (..., n, 3)."""

    def __init__(self, faces: np.ndarray) -> None:
        self.faces = faces
        owners = np.repeat(np.arange(len(faces)), 3)
        self._incidence = sparse.csr_matrix((np.ones(faces.size, np.float32), (faces.ravel(), owners)))
        shared = self._incidence @ self._incidence.T
        self._averaging = sparse.csr_matrix(shared.multiply(1 / shared.sum(1)))

    @staticmethod
    def _times(matrix: sparse.csr_matrix, values: np.ndarray, repeats: int = 1) -> np.ndarray:
        moved = np.moveaxis(values, -2, 0)
        flat = moved.reshape(len(moved), -1)
        for _ in range(repeats):
            flat = matrix @ flat
        return np.moveaxis(flat.reshape(-1, *moved.shape[1:]), 0, -2)

    def normals(self, landmarks: np.ndarray) -> np.ndarray:
        a, b, c = (landmarks.take(corner, axis=-2) for corner in self.faces.T)
        summed = self._times(self._incidence, np.cross(b - a, c - a))
        return summed / (np.sqrt(np.einsum("...i,...i", summed, summed))[..., None] + 1e-9)

    def smoothed(self, values: np.ndarray, repeats: int = 1) -> np.ndarray:
        """Each landmark's value averaged with its neighbours'."""
        return self._times(self._averaging, values, repeats)


def rasterise(vertices: np.ndarray, faces: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """How much of each voxel's column is inside the mesh, 0 to 1. Vertices are in voxels.

    A ray runs along axis 0 through each voxel centre, and sums the signed crossings (the winding number).
    """
    # The odd offsets keep rays off edges and vertices, where two faces would both claim them.
    corners = vertices[faces].astype(np.float64) + np.array([0, 1.3e-5, 2.9e-5])
    first = np.ceil(corners[:, :, 1:].min(1)).clip(0, shape[1:]).astype(int)
    counts = (np.floor(corners[:, :, 1:].max(1)).clip(-1, np.subtract(shape[1:], 1)).astype(int) - first + 1).clip(0)
    rays = counts.prod(1)
    face = np.repeat(np.arange(len(faces)), rays)
    row, column = np.divmod(np.arange(len(face)) - np.repeat(rays.cumsum() - rays, rays), counts[face, 1])
    row, column = row + first[face, 0], column + first[face, 1]
    u, v = corners[face, :, 1] - row[:, None], corners[face, :, 2] - column[:, None]
    areas = u[:, [1, 2, 0]] * v[:, [2, 0, 1]] - u[:, [2, 0, 1]] * v[:, [1, 2, 0]]
    hit = (areas > 0).all(1) | (areas < 0).all(1)
    total = areas[hit].sum(1)
    depth = ((areas[hit] * corners[face[hit], :, 0]).sum(1) / total + 0.5).clip(0, shape[0])
    crossings, cell = np.zeros((shape[0] + 2, *shape[1:]), np.float32), depth.astype(int)
    for offset, weight in ((0, 1 - (depth - cell)), (1, depth - cell)):
        np.add.at(crossings, (cell + offset, row[hit], column[hit]), (-np.sign(total) * weight).astype(np.float32))
    return crossings.cumsum(0)[: shape[0]].clip(0, 1)
