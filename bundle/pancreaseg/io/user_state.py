"""Per-user files that must not travel with an output directory: scan paths, and the secret for pseudonyms."""

import json
import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
from filelock import FileLock

from pancreaseg.errors import InputError
from pancreaseg.files import read_json, value_digest, write_json, write_text

STATE_DIRECTORY_VARIABLE = "PANCREASEG_STATE_DIR"
logger = logging.getLogger(__name__)


def get_state_directory() -> Path:
    """Return `$PANCREASEG_STATE_DIR`, or else the platform's directory for the user's application data."""
    return Path(os.environ.get(STATE_DIRECTORY_VARIABLE) or platformdirs.user_data_path("pancreaseg", appauthor=False))


def _create_private_directory(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def _warn_unwritable(consequence: str, error: OSError) -> None:
    logger.warning("%s (%s). Set %s to a writable directory.", consequence, error, STATE_DIRECTORY_VARIABLE)


def load_pseudonym_secret() -> bytes | None:
    """Return the user's secret, which is created on first use. Returns None, with a warning, if it cannot be."""
    path = get_state_directory() / "secrets" / "pseudonyms.key"
    try:
        if not path.exists():
            _create_private_directory(path.parent)
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_text(path, secrets.token_hex(32))
        secret = path.read_bytes().strip()
    except OSError as error:
        _warn_unwritable("DICOM scans get no patient or visit key", error)
        return None
    if len(secret) < 32:
        raise InputError(f"{path}: has {len(secret)} characters, and a secret needs 32; restore or delete the file")
    return secret


def _get_location_path(output_directory: Path, case_name: str) -> Path:
    """Key by the name and the report's digests of the scan's content and path, which a copied directory keeps."""
    source = read_json(output_directory / f"{case_name}.json").get("record", {}).get("source")
    return get_state_directory() / "locations" / f"{value_digest([case_name, source])}.json"


def get_legacy_location_path(output_directory: Path, case_name: str) -> Path:
    """Return the file in which release 0.3.0 stored a scan's path."""
    return output_directory / ".pancreaseg" / f"{case_name}.json"


def read_location(output_directory: Path, case_name: str) -> Any:
    """Return what `write_location` stored for a case.

    Raises:
        FileNotFoundError: if the case has no report, or this user has no location for it.
    """
    with suppress(FileNotFoundError):
        return read_json(get_legacy_location_path(output_directory, case_name))
    return read_json(_get_location_path(output_directory, case_name))


def write_location(output_directory: Path, case_name: str, location: dict[str, Any]) -> None:
    """Store where a case's scan is, outside `output_directory`. The case's report must have been written."""
    path = _get_location_path(output_directory, case_name)
    try:
        if not path.exists() or json.loads(path.read_bytes()) != location:
            _create_private_directory(path.parent)
            write_json(path, location)
    except OSError as error:
        _warn_unwritable(f"{case_name}: the scan's path was not recorded, so review and training cannot find it", error)
    else:
        get_legacy_location_path(output_directory, case_name).unlink(missing_ok=True)
