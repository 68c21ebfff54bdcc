"""The evidence of whose scan a mask is of, where there is no dataset."""

from collections.abc import Sequence

from pancreaseg.data.dicom_patient import read_dicom_patient
from pancreaseg.data.masks import MaskSet
from pancreaseg.data.patients import ScanIdentity
from pancreaseg.data.reviewed import read_result_identity, split_case_name
from pancreaseg.io.jobs import Job
from pancreaseg.io.labels.find import label_name


def read_mask_identity(name: str, sides: Sequence[MaskSet], scan: Job | None) -> ScanIdentity:
    """Merge what a case's scan, the reports beside its masks, and the masks' own files say of its patient.

    Args:
        name: The case's name.
        sides: The labels and each tool's masks.
        scan: The case's scan, if the user gave the images.
    """
    paths = [side.files[name] for side in sides if name in side.files]
    identities = [identity for path in paths if (identity := read_result_identity(path.parent, label_name(path)))]
    if scan:
        dicom_patient = read_dicom_patient(scan.path, scan.series, scan.files)
        identities.append(ScanIdentity(name, split_case_name(name, scan.path), (scan.path,), None, dicom_patient))
    identities += [ScanIdentity(name, (name,), (path,), None, read_dicom_patient(path)) for path in paths]
    return ScanIdentity(
        name,
        next((identity.name_parts for identity in identities if "_".join(identity.name_parts) == name), (name,)),
        tuple(path for identity in identities for path in identity.paths),
        next((identity.stated_patient for identity in identities if identity.stated_patient), None),
        next((identity.dicom_patient for identity in identities if identity.dicom_patient), None),
    )
