"""Patient and visit keys from DICOM headers.

A key is an HMAC under a secret that is kept outside the output directory. A plain hash would not do: patient IDs are
few enough to try them all.
"""

import hmac
import re

from pancreaseg.geometry.scan import Scan

PLACEHOLDER = re.compile(
    r"(anon(ymous|ymi[sz]ed)?|unknown|none|null|n/?a|removed|patient|id|[0\s^_*-])*", re.IGNORECASE
)


def _compute_hmac(secret: bytes, message: str) -> str:
    return hmac.new(secret, message.encode(errors="backslashreplace"), "sha256").hexdigest()[:12]


def get_hmac_key_id(secret: bytes | None) -> str | None:
    """Return a public identifier of `secret`, which tells whether two results' keys are comparable."""
    return _compute_hmac(secret, "secret") if secret else None


def compute_pseudonyms(scan: Scan, secret: bytes) -> dict[str, str]:
    """Return `patient` and `visit` for a DICOM scan, each only if its header identifies one."""
    header = scan.dicom[0].header
    keys = {}
    for keyword in ("PatientID", "PatientName"):
        value = str(header.get(keyword) or "").strip()
        if not PLACEHOLDER.fullmatch(value):
            keys["patient"] = "P-" + _compute_hmac(secret, f"{keyword} {value}")
            break
    if study := str(header.get("StudyInstanceUID") or "").strip():
        keys["visit"] = "V-" + _compute_hmac(secret, f"StudyInstanceUID {keys.get('patient')} {study}")
    return keys
