"""Measuring a stored result's mask again, or a correction of it, without losing what is known of the scan."""

from collections.abc import Sequence

import numpy as np

from pancreaseg import __version__
from pancreaseg.geometry.scan import Scan
from pancreaseg.measure.names import MEASUREMENTS, NESTED
from pancreaseg.results.case import Case
from pancreaseg.results.measured import MeasuredMask, carry_provenance
from pancreaseg.results.record import EDITED_MASK, MODEL, StoredReport


def measure_again(case: Case, stored: StoredReport, scan: Scan, mask: np.ndarray, mask_source: str) -> MeasuredMask:
    """Measure `mask` with the stored result's lesions, duct, spleen HU and provenance."""
    contents = case.read_contents(stored, scan)
    measured = MeasuredMask.of(case.name, scan, mask, mask_source, contents, stored.report.get("spleen_hu"))
    measured.report = carry_provenance(measured.report, stored.report)
    return measured


def refresh_result(
    case: Case,
    stored: StoredReport,
    scan: Scan,
    extras: Sequence[str] = (),
    identify: bool = False,
    settings: str | None = None,
) -> None:
    """Bring the report and the extra files up to date with the mask file, which is left as it is. Hold the lock."""
    measured = measure_again(case, stored, scan, case.read_mask(scan), EDITED_MASK)
    if case.is_measured(stored):
        fresh = measured.report
        measured.report = {**fresh, "mask_source": MODEL, **stored.report}
        # Without the map of a reported lesion, the stored values are better than any that can be computed now.
        is_map_missing = not measured.contents and (stored.report.get("lesion_ml") or stored.report.get("duct_ml"))
        if stored.is_outdated and not is_map_missing:
            measured.report |= {name: fresh[name] for name in (*MEASUREMENTS, *NESTED)}
            measured.report["flags"] = list(dict.fromkeys([*stored.report["flags"], *fresh["flags"]]))
            measured.report["versions"] = {**stored.report["versions"], "measurements": __version__}
    case.save(measured, extras, identify, stored.record.stamp, settings, keeps_mask=True)
