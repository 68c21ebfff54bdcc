"""The shape model as fitting uses it, and as `model.pt` stores it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from pancreaseg.networks.model import ShapeBuffers
from pancreaseg.shape.kernel import KernelModel, product, without_corruption
from pancreaseg.shape.mesh import Topology, rasterise
from pancreaseg.shape.pose import procrustes

MIN_SHAPES = 8
MAX_SHAPES = 400  # beyond this, fitting slows and gains little
LATTICE_MM = 6.0
POSE_MODES, LINEAR_MODES = 6, 40
TURN_RADIANS = 0.15


@dataclass(frozen=True)
class ShapeModel:
    """`shapes` (count, landmarks, 3) are centred and aligned. `solids` are the same shapes, filled on a coarse
    lattice whose middle is the origin, for placing them on a map.
    """

    shapes: np.ndarray
    faces: np.ndarray
    solids: np.ndarray
    gate: np.ndarray  # see pancreaseg.shape.stage.diagnose

    @classmethod
    def build(cls, registered: Sequence[np.ndarray] | np.ndarray, faces: np.ndarray, gate: np.ndarray) -> "ShapeModel":
        shapes = procrustes(np.array(registered, np.float32))
        shapes = procrustes(without_corruption(shapes.reshape(len(shapes), -1)).reshape(shapes.shape))
        half = np.ceil(np.abs(shapes).max((0, 1)) / LATTICE_MM).astype(int)
        solids = [rasterise(shape / LATTICE_MM + half, faces, tuple(2 * half + 1)) > 0.5 for shape in shapes]
        return cls(shapes, faces.astype(np.int32), np.stack(solids), gate.astype(np.float32))

    @classmethod
    def from_buffers(cls, buffers: ShapeBuffers) -> "ShapeModel | None":
        arrays = {name: buffer.cpu().numpy() for name, buffer in buffers.named_buffers()}
        return cls(**arrays) if len(buffers.shapes) else None

    def store(self, buffers: ShapeBuffers) -> None:
        buffers.load_state_dict({name: torch.from_numpy(getattr(self, name)) for name, _ in buffers.named_buffers()})

    @cached_property
    def kernel(self) -> KernelModel:
        return KernelModel.fit(self.shapes.reshape(len(self.shapes), -1))

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.faces)

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The lattice cells that some shape fills, as steps from the middle, and (cells, shapes) which fill them."""
        used = self.solids.any(0)
        return np.argwhere(used) - np.array(used.shape) // 2, self.solids[:, used].T.astype(np.float32)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.shapes.mean(0)

    @cached_property
    def modes(self) -> np.ndarray:
        """(landmarks, 3, modes): three shifts, three small turns, then linear PCA's modes at one deviation.

        They carry the steps of landmarks that see an edge over to those that see none.
        """
        centred = (self.shapes - self.mean).reshape(len(self.shapes), -1)
        vectors = np.linalg.eigh(centred @ centred.T)[1][:, ::-1][:, : min(LINEAR_MODES, len(centred) - 1)]
        variation = (centred.T @ vectors / np.sqrt(len(centred))).reshape(*self.mean.shape, -1)
        shifts = np.tile(np.eye(3), (len(self.mean), 1, 1))
        turns = np.cross(self.mean[:, None], np.eye(3)) * TURN_RADIANS
        return np.concatenate([shifts, turns, variation], 2).astype(np.float32)

    @cached_property
    def _inverse_modes(self) -> np.ndarray:
        flat = self.modes.reshape(self.mean.size, -1).astype(np.float64)
        return (flat @ np.linalg.pinv(flat.T @ flat, 1e-10)).astype(np.float32)

    def landmarks(self, coefficients: np.ndarray) -> np.ndarray:
        return self.mean + product(coefficients, self.modes.reshape(self.mean.size, -1).T).reshape(-1, *self.mean.shape)

    def coefficients(self, landmarks: np.ndarray) -> np.ndarray:
        return product((landmarks - self.mean).reshape(len(landmarks), -1), self._inverse_modes)

    @cached_property
    def typical_mm3(self) -> float:
        return float(np.median(self.solids.sum((1, 2, 3)))) * LATTICE_MM**3
