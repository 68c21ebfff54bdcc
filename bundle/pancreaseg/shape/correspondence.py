"""Landmarks in correspondence: one template mesh, registered to every mask."""

from collections.abc import Sequence

import nibabel as nib
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from pancreaseg.geometry import boxes
from pancreaseg.geometry.connected import largest_part
from pancreaseg.geometry.grid import canonical
from pancreaseg.geometry.overlap import dice
from pancreaseg.geometry.resample import resample
from pancreaseg.shape.mesh import Topology, rasterise, surface_of

GLAND_MM = 2.0  # the spacing at which masks are held
LANDMARKS = 800  # about as many
STIFFNESS_SCHEDULE = (0.3, 0.2, 0.13, 0.09, 0.06, 0.04)  # kernel widths, as shares of the template's length
NORMAL_MM = 6.0  # how far apart two points count as when their normals are a radian apart


def gland_volume(mask: np.ndarray, affine: np.ndarray) -> np.ndarray | None:
    """A mask as (z, y, x) occupancy at GLAND_MM, cropped. None if it is empty, or if the scan's edge cuts it."""
    view, view_affine = canonical(mask, affine)
    box = boxes.bounding_box(view)
    if box is None or boxes.touches_edge(box, view.shape):
        return None
    spacing, part = nib.affines.voxel_sizes(view_affine), np.pad(view[box], 2)
    shape = np.ceil(part.shape * spacing / GLAND_MM).astype(int)
    volume = resample(part, np.diag([*spacing, 1]), np.diag([GLAND_MM] * 3 + [1]), shape.tolist())
    return np.pad(volume, 1).astype(np.float16)


def _points(gland: np.ndarray) -> np.ndarray:
    return np.argwhere(gland > 0.5) * GLAND_MM


def make_template(glands: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The surface of the glands' average, each first centred and scaled to the mean spread along each axis."""
    spreads = np.array([_points(gland).std(0) for gland in glands]) + 0.1
    half = np.ceil(3 * spreads.mean(0) / GLAND_MM)
    total = np.zeros((2 * half + 1).astype(int), np.float32)
    for gland, spread in zip(glands, spreads):
        scale = spread / spreads.mean(0)
        offset = _points(gland).mean(0) / GLAND_MM - scale * half
        total += ndimage.affine_transform(gland.astype(np.float32), np.diag(scale), offset, total.shape, order=1)
    total = ndimage.gaussian_filter(total, 1.5)
    level = np.sort(total, axis=None)[-int(np.mean([(gland > 0.5).sum() for gland in glands]))]
    solid = ndimage.binary_fill_holes(largest_part(total >= level))
    smooth = ndimage.gaussian_filter(solid.astype(np.float32), 1)
    zoom = min(np.sqrt(LANDMARKS / len(surface_of(smooth, np.ones(3), 0.4)[0])), 1)
    vertices, faces = surface_of(ndimage.zoom(smooth, zoom, order=1), np.full(3, GLAND_MM / zoom), 0.4)
    topology = Topology(faces)
    for _ in range(10):
        vertices = _relaxed(vertices, topology)
    return vertices - vertices.mean(0), faces


def _relaxed(landmarks: np.ndarray, topology: Topology) -> np.ndarray:
    """Even the landmarks out along the surface, without moving the surface."""
    pull, normals = topology.smoothed(landmarks) - landmarks, topology.normals(landmarks)
    return landmarks + pull - normals * (pull * normals).sum(1, keepdims=True)


class Registration:
    """Non-rigid closest points in both directions, from a stiff deformation to a supple one."""

    def __init__(self, template: np.ndarray, faces: np.ndarray) -> None:
        self.template, self.topology = template, Topology(faces)
        distances, length = cdist(template, template, "sqeuclidean"), np.ptp(template, axis=0).max()
        exponents = [-distances / (2 * (share * length) ** 2) for share in STIFFNESS_SCHEDULE]
        self.kernels = [np.exp(exponent.clip(-30)).astype(np.float32) for exponent in exponents]

    def _pulls(self, landmarks: np.ndarray, target: KDTree) -> np.ndarray:
        """For each landmark, the weighted sum of the pulls on it, and in a fourth column their weight."""
        own = np.c_[landmarks, NORMAL_MM * self.topology.normals(landmarks)]
        pulls = np.c_[target.data[target.query(own)[1], :3] - landmarks, np.ones(len(own))]
        points = target.data[:: max(1, target.n // (2 * len(own)))]
        nearest = KDTree(own).query(points)[1]
        np.add.at(
            pulls, nearest, np.c_[points[:, :3] - landmarks[nearest], np.ones(len(points))] * len(own) / len(points)
        )
        return pulls.astype(np.float32)

    def __call__(self, gland: np.ndarray) -> np.ndarray:
        """The template's landmarks on this gland, in mm from its first voxel."""
        points, faces = surface_of(gland.astype(np.float32), np.full(3, GLAND_MM))
        target = KDTree(np.c_[points, NORMAL_MM * Topology(faces).normals(points)])
        landmarks = (self.template - self.template.mean(0)) * points.std(0) / self.template.std(0) + points.mean(0)
        for kernel in self.kernels:
            for _ in range(5):
                spread = kernel @ self._pulls(landmarks, target)
                landmarks = _relaxed(landmarks + 1.4 * spread[:, :3] / spread[:, 3:], self.topology)
        for _ in range(4):
            spread = self.topology.smoothed(self._pulls(landmarks, target))
            landmarks = _relaxed(landmarks, self.topology) + spread[:, :3] / spread[:, 3:]
        return landmarks.astype(np.float32)


def fit_dice(landmarks: np.ndarray, faces: np.ndarray, gland: np.ndarray) -> float:
    """Dice of the volume inside the landmarks against the gland that they were registered to."""
    mask = np.pad(gland, 8) > 0.5
    inside = rasterise(landmarks / GLAND_MM + 8, faces, mask.shape) > 0.5
    return dice(inside, mask)


def corresponding_shapes(glands: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(glands, landmarks, 3), each in its own gland's frame, and the faces that they share."""
    template, faces = make_template(glands)
    register = Registration(template, faces)
    # The blurred average is too plump and too short. The mean of some fitted shapes is a truer start.
    template = np.mean([register(gland) for gland in glands[:: max(1, len(glands) // 12)]], axis=0)
    register = Registration(template, faces)
    return np.stack([register(gland) for gland in glands]), faces
