"""Digests of a model directory that depend on its values, and not on how its files were serialized."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from pancreaseg.errors import InputError
from pancreaseg.files import read_json, value_digest
from pancreaseg.networks.model import read_tensors

SHAPE_PREFIX = "shape."


def _read_state(model_dir: str | Path) -> Mapping[str, torch.Tensor]:
    path = Path(model_dir) / "model.pt"
    state = read_tensors(path)
    if not isinstance(state, dict) or not all(isinstance(value, torch.Tensor) for value in state.values()):
        raise InputError(f"{path}: not a flat dictionary of tensors; use a file that pancreaseg wrote")
    return state


def _hash_tensors(tensors: Mapping[str, torch.Tensor]) -> str:
    """Hash names, shapes and float32 values, so that the order, data type and memory layout do not count."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(f"{name}{list(tensors[name].shape)}".encode())
        digest.update(tensors[name].detach().float().numpy().astype("<f4", copy=False).tobytes())
    return digest.hexdigest()[:16]


def _normalize_json(value: Any) -> Any:
    """Make 2 equal 2.0, and a null field equal an absent one."""
    if isinstance(value, dict):
        return {key: _normalize_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_normalize_json(item) for item in value]
    return float(value) if type(value) is int else value


def compute_model_digest(model_dir: str | Path) -> str:
    """Return a digest of the networks' tensors and of the values that `plan.json` states.

    The plan is hashed as stored, without its schema, so a field or default of a later release cannot change the digest.
    The shape model is excluded, because `export` omits it; see `compute_shape_digest`.
    """
    networks = {name: tensor for name, tensor in _read_state(model_dir).items() if not name.startswith(SHAPE_PREFIX)}
    return value_digest([_hash_tensors(networks), _normalize_json(read_json(Path(model_dir) / "plan.json"))])


def compute_shape_digest(model_dir: str | Path) -> str | None:
    """Return a digest of the shape model's tensors, or None if the model has no shape model."""
    shapes = {name: tensor for name, tensor in _read_state(model_dir).items() if name.startswith(SHAPE_PREFIX)}
    return _hash_tensors(shapes) if any(tensor.numel() for tensor in shapes.values()) else None
