"""Paths inside archives and malformed header values stay private, and the host program's pydicom stays as it was."""

import logging
import shutil
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import nibabel as nib
import numpy as np
import pydicom
import pytest
from dicom_series import make_series, save_series
from helpers import cli, python
from label_files import AFFINE, ct, save

from pancreaseg import InputError
from pancreaseg.files import value_digest
from pancreaseg.io.dicom.validation import suppress_validation
from pancreaseg.io.dicom.write import write_rtstruct, write_seg
from pancreaseg.io.jobs import find_jobs
from pancreaseg.io.read import read_volume
from pancreaseg.results.source import Source

STUDY_DIRECTORY = "SECRET-4711 Secret Ann/A1 secret study"


def create_series(seed=0, number=3):
    return make_series(nib.Nifti1Image(ct(seed), AFFINE), number=number)


@pytest.fixture
def study_directory(tmp_path):
    return tmp_path / "files" / STUDY_DIRECTORY


def create_archive(directory, archive_format="zip"):
    return shutil.make_archive(directory / "study", archive_format, directory / "files")


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_find_jobs_names_the_stacks_of_an_archive_by_series(tmp_path, study_directory, archive_format):
    for seed, number in enumerate((3, 7, 7)):
        save_series(create_series(seed, number), study_directory / f"CT secret {seed}")
    jobs = find_jobs(create_archive(tmp_path, archive_format), tmp_path / "out")
    assert [job.name.partition("-")[0] for job in jobs] == ["study_series3", "study_series7", "study_series7"]
    assert len({job.name for job in jobs}) == 3
    assert len({read_volume(job.path, job.series).voxels.tobytes() for job in jobs}) == 3


def test_segment_writes_and_prints_no_path_inside_an_archive(phantom, model, tmp_path, study_directory, capsys):
    image = phantom[0].slicer[:, :, 26:32]
    save_series(make_series(image), study_directory / "CT secret a")
    damaged = next(save_series(make_series(image, number=4), study_directory / "CT secret b").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-500])
    damaged.rename(damaged.with_name("secret.dcm"))
    mr_series = create_series()
    for dataset in mr_series:
        dataset.update({"Modality": "MR", "SOPClassUID": pydicom.uid.MRImageStorage})
    save_series(mr_series, study_directory / "MR secret")
    save(study_directory / "secret.nii.gz", ct(0))
    with pytest.raises(SystemExit):
        cli("segment", create_archive(tmp_path), "--output", tmp_path / "out", "--model", model)
    log = "".join(capsys.readouterr())
    for expected in ("study_series3: ", "truncated or damaged", "modality MR", ".nii.gz; unpack it"):
        assert expected in log
    assert "secret" not in log.lower()
    for path in filter(lambda path: path.is_file(), (tmp_path / "out").rglob("*")):
        assert b"secret" not in (bytes(path) + path.read_bytes()).lower()


@pytest.mark.parametrize("fault", ["several stacks", "no DICOM", "bad checksum"])
def test_read_volume_errors_quote_no_path_inside_an_archive(tmp_path, study_directory, fault):
    if fault == "no DICOM":
        save(study_directory / "secret.nii.gz", ct(0))
    else:
        for seed in range(2):
            save_series(create_series(seed), study_directory / f"CT secret {seed}")
    path = create_archive(tmp_path)
    if fault == "bad checksum":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("secret.txt", "content")
            archive.getinfo("secret.txt").CRC ^= 1
    with pytest.raises(InputError) as caught:
        read_volume(path)
    assert "secret" not in str(caught.value).lower()


@pytest.mark.parametrize("is_moved", [False, True])
def test_segment_resumes_archive_results_named_by_release_0_3_0(
    phantom, model, tmp_path, study_directory, monkeypatch, is_moved
):
    for number in (3, 4):
        save_series(make_series(phantom[0].slicer[:, :, 26:32], number=number), study_directory / f"CT {number}")
    archive = create_archive(tmp_path)
    options = ("--output", tmp_path / "out", "--model", model)
    parts = [f"{STUDY_DIRECTORY.replace('/', '_')}_CT {number}" for number in (3, 4)]
    jobs = [replace(job, name=f"study_{part}", part=part) for job, part in zip(find_jobs(archive, "out"), parts)]
    with monkeypatch.context() as patch:
        patch.setattr("pancreaseg.io.jobs._archive_jobs", lambda *_: jobs)
        cli("segment", archive, *options)
    cli("segment", shutil.move(archive, tmp_path / "files") if is_moved else archive, *options)
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.json")) == [job.name for job in jobs]


def test_read_volume_accepts_the_series_key_that_release_0_3_0_stored(tmp_path, study_directory):
    series = create_series(1, 7)
    save_series(create_series(), study_directory / "a")
    save_series(series, study_directory / "b")
    first_member = tmp_path / "study.zip" / STUDY_DIRECTORY / "b" / f"{series[0].SOPInstanceUID[-12:]}.dcm"
    scan = read_volume(create_archive(tmp_path), value_digest([str(first_member), 0]))
    assert scan.dicom[0].header.SeriesNumber == 7


@pytest.fixture
def malformed_series(tmp_path):
    series = create_series()
    with suppress_validation(), pydicom.config.disable_value_validation():
        for index, dataset in enumerate(series):
            dataset.update(
                {"PatientName": "Secret " * 12, "SOPInstanceUID": f"secret.{index}", "StudyID": "secret" * 9}
            )
        return save_series(series, tmp_path / "ct")


@pytest.mark.parametrize("mode", [pydicom.config.WARN, pydicom.config.RAISE])
def test_malformed_values_reach_no_warning_or_log(malformed_series, tmp_path, caplog, monkeypatch, mode):
    monkeypatch.setattr(pydicom.config.settings, "reading_validation_mode", mode)
    with warnings.catch_warnings(record=True, action="always") as caught, caplog.at_level(logging.WARNING):
        scan = read_volume(malformed_series)
        Source.of(scan)
        for write in (write_seg, write_rtstruct):
            write(tmp_path / "label.dcm", scan, np.ones(scan.voxels.shape, np.uint8))
    assert caught == []
    assert caplog.records == []
    assert pydicom.config.settings.reading_validation_mode == mode


def test_host_program_is_still_warned_after_a_read(malformed_series):
    code = (
        "import sys, pydicom; from pancreaseg.io.read import read_volume;"
        "read_volume(sys.argv[1]); pydicom.uid.UID('malformed.uid')"
    )
    assert "Invalid value for VR UI: 'malformed.uid'" in python("-c", code, malformed_series).stderr


def test_suppress_validation_leaves_other_threads_validating(caplog):
    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings(record=True, action="always") as caught:
        pool.submit(int).result()  # starts the thread outside the context
        with suppress_validation():
            pydicom.uid.UID("this.thread")
            pool.submit(pydicom.uid.UID, "other.thread").result()
    assert ["other.thread" in str(warning.message) for warning in caught] == [True]
    assert ["other.thread" in message for message in caplog.messages] == [True]
