"""A mask on its scan, with its report, and each file that can be made from them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np

from pancreaseg import __version__
from pancreaseg.errors import InputError, require
from pancreaseg.geometry.boxes import Box, box_affine
from pancreaseg.geometry.maps import Map
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.nifti import SIGNATURE, header_like, write_nifti
from pancreaseg.io.stl import write_stl
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.measurements import Contents, measurements, structure_values
from pancreaseg.measure.plausibility import get_mask_flags
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.identity import identity_of, source_name
from pancreaseg.results.outputs import DICOM_EXTRAS, EXTRAS, NEEDS_DICOM
from pancreaseg.results.packed_mask import PackedMask
from pancreaseg.results.record import GIVEN, REPORT_VERSION
from pancreaseg.shape.mesh import surface_of

NOWHERE: Box = (slice(0, 0),) * 3
SCAN_FLAGS = ("suspect_orientation",)  # about the scan, so they hold for any mask on it


def first_report(
    scan: Scan, gland: Gland | None, contents: Contents, spleen_hu: float | None, mask_source: str
) -> dict[str, Any]:
    """All that can be said of a mask with no model."""
    return {
        "format_version": REPORT_VERSION,
        "mask_source": mask_source,
        **measurements(scan, gland, contents, spleen_hu),
        "confidence": None,
        "ranking_score": None,
        "flags": get_mask_flags(gland),
        **({"inferred_axis_codes": scan.inferred_axis_codes} if scan.inferred_axis_codes else {}),
        "versions": {"pancreaseg": __version__, "model": None},
    }


def carry_provenance(report: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `report` of a changed mask, with all that the `earlier` one says of the scan and the model."""
    return {
        **earlier,
        **report,
        "phase": earlier.get("phase"),
        "flags": [*report["flags"], *(flag for flag in earlier["flags"] if flag in SCAN_FLAGS)],
        "versions": {**report["versions"], "model": earlier["versions"].get("model")},
    }


@dataclass
class MeasuredMask:
    """`mask` has the scan's own shape and axis order, and is zero outside `box`."""

    name: str
    mask: np.ndarray = field(repr=False)
    report: dict[str, Any]
    scan: Scan = field(repr=False)
    box: Box = field(repr=False)
    gland: Gland | None = field(repr=False)
    contents: Contents = field(repr=False)  # the lesions and the duct; only their parts inside `mask` count

    @staticmethod
    def of(
        name: str, scan: Scan, mask: np.ndarray, mask_source: str, contents: Contents, spleen_hu: float | None
    ) -> "MeasuredMask":
        gland = Gland.of(scan, mask)
        report = first_report(scan, gland, contents, spleen_hu, mask_source)
        return MeasuredMask(name, mask, report, scan, gland.box if gland else NOWHERE, gland, contents)

    @property
    def affine(self) -> np.ndarray:
        """From the mask's indices to RAS millimetres."""
        return self.scan.affine

    @property
    def _signature(self) -> bytes:
        return b"pancreaseg, imported" if self.report["mask_source"] == GIVEN else SIGNATURE

    def _structures_in_box(self) -> tuple[np.ndarray, Box]:
        if self.gland is None:
            return self.mask[NOWHERE], NOWHERE
        return self.gland.on_scan(structure_values(self.gland, self.contents)), self.gland.box

    def structure_map(self) -> np.ndarray:
        """Like `mask`, with 1 head, 2 body, 3 tail, 4 lesion, 5 duct, and 6 for a gland that has no parts."""
        whole, (part, box) = np.zeros(self.mask.shape, np.uint8, order="F"), self._structures_in_box()
        whole[box] = part
        return whole

    def to_nibabel(self) -> nib.Nifti1Image:
        header = header_like(self.scan, np.uint8, self._signature)
        kind = nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image
        return kind(self.mask, header.get_best_affine(), header)

    def _surface_map(self) -> Map:
        return Map(self.mask[self.box], box_affine(self.affine, self.box))

    def _triangles(self) -> np.ndarray:
        values, affine = surface = self._surface_map()
        if not surface.mask.any():
            return np.zeros((0, 3, 3))
        vertices, faces = surface_of(values, np.ones(3))
        return nib.affines.apply_affine(affine, vertices)[faces if np.linalg.det(affine) > 0 else faces[:, ::-1]]

    def compute_digest(self) -> str:
        """Return a digest of the voxels of the mask, the lesions and the duct."""
        digest = hashlib.sha256()
        for name, mask in {"mask": self.mask, **self.contents}.items():
            packed = PackedMask.from_array(mask)
            digest.update(f"{name}{packed.start}{packed.size}".encode() + packed.unpack_bits())
        return digest.hexdigest()[:16]

    def inherit_from(self, earlier: Mapping[str, Any], contents: Contents) -> Self:
        """Return this mask measured as a correction of the result that has the `earlier` report and `contents`."""
        report = first_report(self.scan, self.gland, contents, earlier.get("spleen_hu"), self.report["mask_source"])
        return replace(self, contents=contents, report=carry_provenance(report, earlier))

    def as_saved(self, name: str, identify: bool) -> Self:
        """The same mask under the name of its files, with the report that goes in them."""
        added = {"source": source_name(self.scan.path, name), **(identity_of(self.scan) if identify else {})}
        return replace(self, name=name, report={**self.report, **added})

    def write(self, kind: str, path: Path) -> None:
        """Write one kind of file, with no regard for what is at the path. `save` has that regard."""
        if kind == "mask":
            write_nifti(path, self.scan, self.mask[self.box], self.box, self._signature)
        elif kind == "structures":
            write_nifti(path, self.scan, *self._structures_in_box(), self._signature)
        elif kind == "mesh":
            write_stl(path, self._triangles())
        elif kind == "preview":
            from pancreaseg.results.preview import write_preview

            write_preview(path, self.scan, self.structure_map(), f"{self.name}: {describe(self.report)}")
        elif kind in DICOM_EXTRAS:
            writers = require("pancreaseg.io.dicom.write", "formats")
            write = writers.write_seg if kind == "dicom_seg" else writers.write_rtstruct
            write(path, self.scan, self.mask, self.report["mask_source"])
        else:
            raise InputError(f"{self.name}: only a mask that pancreaseg has just made has a {kind} map")

    def save(self, folder: str | Path, name: str | None = None, identify: bool = False, **extras: bool) -> Path:
        """Write NAME.nii.gz and NAME.json, and return the mask's path.

        `extras` are any of probability, structures, preview, mesh, dicom_seg and rtstruct. `identify` adds a DICOM
        scan's patient ID, date and series description. Raises InputError rather than replace another scan's result or
        an edited mask. The result that is replaced is archived. An extra file that someone has edited is left as it is.
        """
        if unknown := extras.keys() - set(EXTRAS):
            raise InputError(f"unknown output {unknown.pop()}; use {', '.join(EXTRAS)}")
        if not self.scan.dicom and any(extras.get(kind) for kind in DICOM_EXTRAS):
            raise InputError(f"{self.scan.source}: {NEEDS_DICOM}")
        kinds = [kind for kind in extras if extras[kind]]
        return OutputFolder(Path(folder)).save(name or self.name, self, kinds, identify)


def describe(report: Mapping[str, Any]) -> str:
    said = [f"{report['volume_ml']:.1f} mL"]
    said += [f"lesion {report['lesion_ml']:.1f} mL"] if report.get("lesion_ml") else []
    said += [] if report["confidence"] is None else [f"confidence {report['confidence']:.2f}"]
    missing = ", ".join(report.get("missing_parts") or ())
    notes = {"cut_by_edge": f" (short of {missing})" if missing else "", "nothing_found": " (the mask is empty)"}
    return ", ".join([*said, *(flag.replace("_", " ").upper() + notes.get(flag, "") for flag in report["flags"])])
