import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nibabel as nib
import numpy as np
import pytest
from dicom_series import make_series, save_series
from helpers import as_ras, cli, refusal, voxels
from monai.apps import DecathlonDataset

from pancreaseg.data.dataset import read_dataset
from pancreaseg.data.phantom import make_phantom
from pancreaseg.data.public_data import TASK


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(small_dataset, tmp_path):
    shutil.copytree(small_dataset, tmp_path / "site" / TASK)
    shutil.make_archive(tmp_path / "site" / TASK, "tar", tmp_path / "site", TASK)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{TASK}.tar"
        server.shutdown()


def test_task07_is_fetched_only_if_its_checksum_is_right(mirror, tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="download failed"):
        cli("download", "--output", tmp_path / "data", "--url", mirror)
    assert not list((tmp_path / "data").iterdir())
    monkeypatch.setitem(
        DecathlonDataset.md5, TASK, hashlib.md5((tmp_path / f"site/{TASK}.tar").read_bytes()).hexdigest()
    )
    monkeypatch.setitem(DecathlonDataset.resource, TASK, mirror)
    cli("download", "--output", tmp_path / "data")
    assert len(read_dataset(tmp_path / "data" / TASK).training) == 4


def test_nih_labels_pair_by_number_and_lie_the_right_way_round(tmp_path, capsys):
    (tmp_path / "labels").mkdir()
    truths = {}
    for number, flips in ((24, ()), (25, ()), (26, (1, 2))):
        image, label = make_phantom(number)
        truths[f"nih_{number:04}"] = voxels(label)
        nib.save(
            nib.Nifti1Image(np.flip(voxels(label), flips), np.eye(4)), tmp_path / f"labels/label{number:04}.nii.gz"
        )
        if number != 25:  # withdrawn, though its label is still shipped
            save_series(make_series(image), tmp_path / f"dicom/PANCREAS_{number:04}/study/series")
    command = [
        "download",
        "nih",
        "--dicom",
        tmp_path / "dicom",
        "--labels",
        tmp_path / "labels",
        "--output",
        tmp_path / "nih",
    ]
    cli(*command)
    cases = read_dataset(tmp_path / "nih").training
    assert not cases[0].read_labels().masks["lesion"].any()
    assert [case.name for case in cases] == ["nih_0024", "nih_0026"]
    for case in cases:
        assert (as_ras(voxels(case.label), nib.load(case.image).affine) == truths[case.name]).all()
    (tmp_path / "labels/label0026.nii.gz").unlink()
    assert "PANCREAS_0026" in refusal(capsys, *command)
