"""Datasets whose patients release 0.3.0 grouped differently. The files are not compressed, so their bytes are fixed."""

import json

from label_files import ct, save, stripes

from pancreaseg.data.reviewed import Location
from pancreaseg.files import file_digest


def write_listed_dataset(directory, **names_by_list):
    """Write a scan and a label for each name, such as `ann/baseline`, and a dataset.json that lists them."""
    content = {list_name: [] for list_name in names_by_list}
    pairs = [(list_name, name) for list_name, names in names_by_list.items() for name in names]
    for seed, (list_name, name) in enumerate(pairs):
        entry = {"image": f"images/{name}.nii"}
        save(directory / entry["image"], ct(seed))
        if list_name != "unlabelled":
            entry["label"] = f"labels/{name}.nii"
            save(directory / entry["label"], stripes(1, 1))
        content[list_name].append(entry)
    (directory / "dataset.json").write_text(json.dumps(content))
    return directory


VISITS = [f"{patient}/{visit}" for patient in ("ann", "bob") for visit in ("baseline", "followup")]
REGROUPED_DATASETS = {
    "visits": {"training": VISITS},
    "unlabelled_visit": {"training": ["p1", "p2"], "validation": ["p3_baseline"], "unlabelled": ["p3_followup", "p4"]},
    "split_patient": {"training": ["ann/baseline", "bob/baseline"], "validation": ["ann/followup"]},
}


def write_accepted_result(output_directory, job, mask, **report):
    """Write the files of an accepted result that a dataset reads, as release 0.3.0 stored them."""
    mask_path = save(output_directory / f"{job.name}.nii.gz", mask)
    verdict = {"decision": "accepted", "mask": file_digest(mask_path)}
    report |= {"versions": {"pancreaseg": "0.3.0"}, "record": {"verdict": verdict}}
    (output_directory / f"{job.name}.json").write_text(json.dumps(report))
    Location.of(job).store(output_directory, job.name)
