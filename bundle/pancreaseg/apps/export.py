"""A model as a MONAI model-zoo archive, which runs where pancreaseg is not installed."""

import hashlib
import logging
import shutil
import tempfile
import zipfile
from pathlib import Path

import torch
from monai.bundle import ConfigParser

from pancreaseg import __version__
from pancreaseg.data.training_scans import read_training_scans
from pancreaseg.errors import InputError, require
from pancreaseg.files import atomic, write_json, write_text
from pancreaseg.networks.digest import SHAPE_PREFIX, compute_model_digest, compute_shape_digest
from pancreaseg.networks.model import PancreasNet, ShapeBuffers, load_model, read_tensors, write_tensors
from pancreaseg.networks.unet import frozen
from pancreaseg.paths import BUNDLE_ROOT, CONFIGS, PACKAGE, STARTER_MODEL
from pancreaseg.plan import Plan

logger = logging.getLogger(__name__)
NAME = "pancreaseg_bundle"
ONNX_TOLERANCE = 1e-3  # in probability
# `monai.bundle.load` reads only JSON configs, and does not put the bundle's code on the path. This finds the folder
# of the workflow that is being evaluated, and does.
OWN_ROOT = (
    "$[root for root in [next((str(frame.f_locals['self'].config_root_path.resolve().parent)"
    " for frame, _ in __import__('traceback').walk_stack(None)"
    " if 'config_root_path' in getattr(frame.f_locals.get('self'), '__dict__', ())), '.')]"
    " if not __import__('sys').path.insert(1, root)][0]"
)
CUSTOM_CARD = """# A pancreaseg model

Outlines the pancreas in CT. Research software, not a medical device.

These weights ({model}) are not pancreaseg's starter weights, and none of the starter's figures applies to them.
Before you share them, state here their training data, its licence, and their measured accuracy. Weights that were
fine-tuned from the starter weights stay under CC BY-SA 4.0. {surfaces}

    python -m monai.bundle run inference --config_file configs/inference.yaml --dataset_dir SCANS --output_dir OUT
"""
CUSTOM_DATA = """These are not pancreaseg's starter weights. Before you share them, name their training data and its
licence here. Keep the rest of this file only if they were fine-tuned from the starter weights.

"""


def _write_onnx(model: PancreasNet, plan: Plan, folder: Path) -> None:
    """Each network with free batch and image sizes, checked in ONNX Runtime at a size that it was not traced at."""
    runtime, _ = require("onnxruntime", "onnx"), require("onnx", "onnx")
    networks = {f"coarse_{view}": (unet, 1) for view, unet in model.views().items()}
    for name, (unet, channels) in {**networks, "refiner": (model.refiner, 1 + 2 * plan.recurrent.depth)}.items():
        # In a Sequential, the network's optional arguments do not become inputs of the graph.
        network, path = (
            torch.nn.Sequential(frozen(unet, torch.device("cpu"), torch.float32)).eval(),
            folder / f"{name}.onnx",
        )
        torch.onnx.export(
            network, (torch.rand(2, channels, 70, 90),), path, input_names=["slices"], output_names=["logits"],
            dynamic_axes={key: {0: "n", 2: "y", 3: "x"} for key in ("slices", "logits")}, dynamo=False,
        )  # fmt: skip
        probe = torch.rand(3, channels, 101, 75)
        answer = torch.from_numpy(runtime.InferenceSession(path).run(None, {"slices": probe.numpy()})[0])
        if (answer.sigmoid() - network(probe).sigmoid()).abs().max() > ONNX_TOLERANCE:
            raise InputError(f"{name}: ONNX Runtime disagrees with torch; use the versions in constraints.txt")


def _write_documents(root: Path, model_dir: Path, has_shapes: bool) -> None:
    shutil.copyfile(BUNDLE_ROOT / "LICENSE", root / "LICENSE")
    starter_data = (STARTER_MODEL / "data_license.txt").read_text(encoding="utf-8")
    if compute_model_digest(model_dir) == compute_model_digest(STARTER_MODEL):
        shutil.copyfile(STARTER_MODEL / "LICENSE", root / "models" / "LICENSE")
        card = (STARTER_MODEL / "README.md").read_text(encoding="utf-8")
        shutil.copyfile(STARTER_MODEL / "README.md", root / "models" / "README.md")
        data_licence = starter_data
    else:
        surfaces = "The model holds the surfaces of its training patients' glands." if has_shapes else ""
        card = CUSTOM_CARD.format(model=compute_model_digest(model_dir), surfaces=surfaces)
        data_licence = CUSTOM_DATA + starter_data
    write_text(root / "docs" / "README.md", card)
    write_text(root / "docs" / "data_license.txt", data_licence)


def _copy_model(model_dir: Path, target_dir: Path, includes_shapes: bool) -> None:
    """Copy the tensors and the plan with no conversion, so that the model's digest stays the same."""
    state = read_tensors(model_dir / "model.pt")
    if not includes_shapes:
        state |= ShapeBuffers().state_dict(prefix=SHAPE_PREFIX)
    # A clone has its own storage. A view would be saved with all of the storage that it shares.
    write_tensors(target_dir / "model.pt", {name: tensor.clone() for name, tensor in state.items()})
    shutil.copyfile(model_dir / "plan.json", target_dir / "plan.json")


def _checksums(files: list[Path], root: Path) -> str:
    return "".join(f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.relative_to(root).as_posix()}\n" for f in files)


def export_bundle(
    folder: Path,
    model_dir: Path | None = None,
    onnx: bool = False,
    without_shapes: bool = False,
    with_shapes: bool = False,
) -> Path:
    """Only the weights and the plan leave a model folder: its folds, cache and reports name patients.

    The shape model holds each training patient's pancreas surface. It is exported only if `with_shapes` is set, or if
    it is the starter's, which is public data, and `without_shapes` is not set.
    """
    model_dir, archive = model_dir or STARTER_MODEL, folder / f"{NAME}_v{__version__}.zip"
    if archive.exists():
        raise InputError(f"{archive}: would be overwritten; remove it, or choose another output folder")
    plan, model = Plan.load(model_dir), load_model(model_dir)
    shape_digest = compute_shape_digest(model_dir)
    includes_shapes = not without_shapes and (with_shapes or shape_digest == compute_shape_digest(STARTER_MODEL))
    if shape_digest and not (includes_shapes or without_shapes):
        logger.warning("The shape stage is omitted, since it holds patients' surfaces. --with-shapes includes it.")
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / NAME
        bundled = shutil.ignore_patterns("__pycache__", "configs", "models", "LICENSE")
        shutil.copytree(PACKAGE, root / "pancreaseg", ignore=bundled)
        shutil.copytree(CONFIGS, root / "configs")
        for name in ("inference", "train"):
            write_json(
                root / f"configs/{name}.json",
                ConfigParser.load_config_file(CONFIGS / f"{name}.yaml") | {"bundle_root": OWN_ROOT},
            )
        _copy_model(model_dir, root / "models", includes_shapes)
        read_training_scans(model_dir).save(root / "models")
        if onnx:
            _write_onnx(model, plan, root / "models")
        _write_documents(root, model_dir, includes_shapes and shape_digest is not None)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        write_text(root / "SHA256SUMS", _checksums(files, root))
        with (
            atomic(archive) as partial,
            zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed,
        ):
            for path in (*files, root / "SHA256SUMS"):
                packed.write(path, path.relative_to(scratch))
    write_text(archive.with_suffix(".zip.sha256"), _checksums([archive], folder))
    return archive
