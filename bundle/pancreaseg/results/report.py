"""The report of a scan that a model has segmented: measurements, confidence and flags."""

import time
from typing import Any

import numpy as np
from monai.transforms import Transform

from pancreaseg.geometry.grid import to_input_grid
from pancreaseg.geometry.scan import Scan
from pancreaseg.io.names import case_name
from pancreaseg.measure.density import spleen_hu
from pancreaseg.measure.gland import Gland
from pancreaseg.measure.plausibility import get_mask_flags
from pancreaseg.plan import Plan
from pancreaseg.results.measured import first_report
from pancreaseg.results.record import MODEL
from pancreaseg.results.result import Result
from pancreaseg.segment import orientation
from pancreaseg.segment.confidence import LOW_CONFIDENCE, confidence, evidence
from pancreaseg.segment.state import Findings, Neighbours, Outcome
from pancreaseg.structures import GLAND


def _doubts(report: dict[str, Any], scan: Scan, findings: Findings) -> list[str]:
    """The flags that only a model can raise."""
    is_found = "nothing_found" not in report["flags"]
    raised = {
        "low_confidence": report["ranking_score"] < LOW_CONFIDENCE,
        "suspect_orientation": findings.misoriented
        or orientation.is_far_from_upright(scan)
        or (is_found and orientation.lungs_are_below(scan, np.array(report["centre_ras_mm"]))),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _spleen_hu(scan: Scan, neighbours: Neighbours) -> float | None:
    return spleen_hu(scan, *neighbours.map_of("spleen")) if "spleen" in neighbours.names else None


def _restore_contents(scan: Scan, outcome: Outcome) -> dict[str, np.ndarray]:
    """Return the model's lesion and duct masks on the scan's grid. Every report of them derives from these."""
    contents = {}
    for name, structure_map in outcome.maps.items():
        if name != GLAND:
            probability, box = to_input_grid(*structure_map, scan)
            contents[name] = np.zeros(scan.voxels.shape, bool, order="F")
            contents[name][box] = probability > 0.5
    return contents


class Reportd(Transform):
    """Adds `segmented`, a Result. The report also goes under `result`, which MONAI Label sends to its client."""

    def __init__(self, plan: Plan, model_id: str) -> None:
        self.plan, self.model_id = plan, model_id

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        scan, outcome, mask = data["scan"], data["outcome"], data["pred"].as_tensor()[0].numpy()
        start, gland = time.perf_counter(), Gland.of(scan, mask, data["box"])
        contents = _restore_contents(scan, outcome)
        report = first_report(scan, gland, contents, _spleen_hu(scan, outcome.neighbours) if gland else None, MODEL)
        seconds = {**data["seconds"], **outcome.trace.seconds, "measure": time.perf_counter() - start}
        report["ranking_score"] = round(confidence(evidence(outcome), self.plan.confidence), 3) if gland else 0.0
        # Unfitted weights order the scans but predict no Dice. An empty mask's Dice is 0 under any weights.
        report["confidence"] = report["ranking_score"] if self.plan.confidence or not gland else None
        report["flags"] = get_mask_flags(gland, self.plan.organ_volume_ml) + _doubts(report, scan, outcome.findings)
        report["phase"], report["sweeps"] = outcome.findings.phase, outcome.findings.sweeps
        report["shape"] = outcome.findings.shape or {"acted": False, "reason": "not asked for"}
        report["seconds"] = {step: round(s, 3) for step, s in seconds.items()}
        report["versions"]["model"] = self.model_id
        name = case_name(scan.path.absolute()) if scan.path else "scan"
        result = Result(name, mask, report, scan, data["box"], gland, contents, data["probability"], outcome)
        return {**data, "segmented": result, "result": dict(report)}
