"""Tests against the real MONAI Label server. They share one server process."""

import gzip
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import time

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from dicom_series import make_series, save_series
from helpers import as_ras, dice, voxels

from pancreaseg.apps.label.studies import convert_studies
from pancreaseg.io.read import read_volume
from pancreaseg.networks.digest import compute_model_digest
from pancreaseg.networks.model import load_model, save_model, with_structures

TIMEOUT_SECONDS = 300
AS_NRRD = '{"result_extension": ".nrrd"}'


@pytest.fixture(scope="module", autouse=True)
def require_label():
    if importlib.util.find_spec("monailabel") is None:
        stop_test = pytest.fail if os.environ.get("PANCREASEG_NEEDS_LABEL") else pytest.skip
        stop_test("MONAI Label is not installed; run make test-label")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture(scope="module")
def studies(phantom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("studies")
    hu = voxels(phantom[0])
    affine = phantom[0].affine
    noise = np.random.default_rng(0).normal(0, 70, hu.shape)
    for name, values in (("clean", hu), ("noisy", (hu + noise).astype(np.int16)), ("not_ct", hu * 0)):
        nib.save(nib.Nifti1Image(values, affine), directory / f"{name}.nii.gz")
    save_series(make_series(nib.Nifti1Image(hu + 1, affine)), directory / "from.pacs")
    two_forms = nib.Nifti1Image(hu + 2, affine)
    two_forms.set_qform(nib.affines.from_matvec(np.eye(3), [32, 0, 0]) @ affine, "scanner", update_affine=False)
    nib.save(two_forms, directory / "two_forms.nii.gz")
    return directory


@pytest.fixture(scope="module")
def client(require_label, model, studies):
    import httpx

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "pancreaseg", "serve", studies, "--model", model, "--port", str(port)]
    with subprocess.Popen(command) as server, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as http:
        try:
            wait_until(is_listening)
            yield http
        finally:
            server.terminate()


def request_inference(client, output, image="clean", **form):
    return client.post("/infer/pancreaseg", params={"image": image, "output": output}, data=form).raise_for_status()


def request_mask(client):
    return voxels(nib.Nifti1Image.from_bytes(gzip.decompress(request_inference(client, "image").content)))


def submit_label(client, name, label, segment_names, headers=None):
    info = {"label_info": [{"name": segment, "idx": index} for index, segment in enumerate(segment_names, 1)]}
    files = {"label": ("a.nii.gz", gzip.compress(label.to_bytes()))}
    form = {"params": json.dumps(info)}
    return client.put("/datastore/label", params={"image": name}, files=files, data=form, headers=headers)


def test_app_with_a_click_network_applies_slicer_points(model, plan, reference, scan_path, tmp_path):
    from pancreaseg.apps.label.app import PancreasApp

    click_plan = plan.changed({"corrector": {"widths": [8, 8]}})
    save_model(with_structures(load_model(model), plan, click_plan), click_plan, tmp_path / "model")
    shutil.copyfile(scan_path, tmp_path / "ct.nii.gz")
    convert_studies(tmp_path)
    app = PancreasApp(str(tmp_path / ".pancreaseg"), str(tmp_path), {"model": str(tmp_path / "model"), "device": "cpu"})
    listed = app.info()["models"]["pancreaseg_clicks"]
    assert (listed["type"], listed["dimension"], listed["labels"]) == ("deepgrow", 3, {"pancreas": 1})

    outside = [3, 4, 5]
    inside = np.argwhere(reference.mask)[0].tolist()
    points = {"label": "pancreas", "foreground": [outside], "background": [inside], "result_extension": ".nrrd"}
    reply = app.infer({"model": "pancreaseg_clicks", "image": "ct", **points})
    mask = read_volume(reply["file"]).voxels
    assert mask[*outside]
    assert not mask[*inside]
    assert reply["params"]["mask_source"] == "corrected"


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({"Origin": "http://another.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "another.example"}, 400),
    ],
)
def test_server_runs_no_request_of_another_origin_or_host(client, studies, phantom, headers, status_code):
    labels_before = set(studies.glob("labels/final/*"))
    assert client.get("/info/", headers=headers).status_code == status_code
    assert client.post("/infer/pancreaseg", params={"image": "clean"}, headers=headers).status_code == status_code
    assert submit_label(client, "clean", phantom[1], ["pancreas"], headers).status_code == status_code
    assert set(studies.glob("labels/final/*")) == labels_before


def test_server_lists_its_model_for_its_own_origin(client):
    headers = {"Origin": str(client.base_url).rstrip("/"), "Sec-Fetch-Site": "same-origin"}
    models = client.get("/info/", headers=headers).json()["models"]
    assert list(models) == ["pancreaseg"]  # the demo model has no click network
    assert models["pancreaseg"]["labels"] == {"pancreas": 1}


def test_inference_returns_the_mask_and_report_of_the_python_api(client, reference, tmp_path):
    assert np.array_equal(request_mask(client), reference.mask)
    (tmp_path / "slicer.nrrd").write_bytes(request_inference(client, "image", params=AS_NRRD).content)
    nrrd = read_volume(tmp_path / "slicer.nrrd")
    assert np.array_equal(nrrd.voxels, reference.mask)
    assert np.allclose(nrrd.affine, reference.affine)
    assert request_inference(client, "json").json()["shape"]["acted"]


def test_inference_names_the_cause_of_a_refused_scan(client):
    assert "Hounsfield" in client.post("/infer/pancreaseg", params={"image": "not_ct"}).text


def test_annotation_loop_ranks_scans_saves_labels_and_fine_tunes(client, model, reference, phantom, tmp_path):
    offered = [client.post("/activelearning/least_confident", json={}).json() for _ in range(4)]
    assert offered[0]["id"] == "noisy"
    assert offered[0]["confidence"] < offered[1]["confidence"]
    assert {scan["id"] for scan in offered} == {"noisy", "clean", "from.pacs", "two_forms"}

    for name in ("from.pacs", "two_forms"):
        (tmp_path / "scan.nii.gz").write_bytes(client.get("/datastore/image", params={"image": name}).content)
        content = request_inference(client, "image", name, params=AS_NRRD).content
        (tmp_path / "mask.nrrd").write_bytes(content)
        mask = SimpleITK.ReadImage(tmp_path / "mask.nrrd")
        assert SimpleITK.ReadImage(tmp_path / "scan.nii.gz").IsSameImageGeometryAs(mask, 1e-4)
        mask_in_ras = SimpleITK.GetArrayFromImage(SimpleITK.DICOMOrient(mask, "RAS")).T
        assert dice(mask_in_ras, as_ras(reference.mask, reference.affine)) > 0.98
        client.put("/datastore/label", params={"image": name}, files={"label": ("a.nrrd", content)}).raise_for_status()

    pancreas = voxels(phantom[1])
    with_liver = nib.Nifti1Image((2 * pancreas + (voxels(phantom[0]) > 400)).astype(np.uint8), phantom[1].affine)
    submit_label(client, "clean", with_liver, ["liver", "pancreas"]).raise_for_status()
    submit_label(client, "noisy", with_liver, ["liver", "pancreas"]).raise_for_status()
    submit_label(client, "not_ct", phantom[1], ["pancreas"]).raise_for_status()
    initial_id = compute_model_digest(model)
    client.post("/train/pancreaseg", json={"minutes": 0.02}).raise_for_status()
    wait_until(lambda: client.get("/train/").json()["status"] in ("DONE", "ERROR"))
    assert client.get("/train/").json()["status"] == "DONE", client.get("/train/").text

    stats = client.get("/info/").json()["train_stats"]["pancreaseg"]
    assert len(stats["trained_on"]) == 2
    assert len(stats["held_out"]) == 2
    assert list(stats["left_out"]) == ["not_ct.nii.gz"]
    assert stats["present_dice"] > 0.7
    assert stats["adopted"] == (stats["fine_tuned_dice"] >= stats["present_dice"])
    assert (request_inference(client, "json").json()["versions"]["model"] != initial_id) == stats["adopted"]
    assert compute_model_digest(model) == initial_id
    assert dice(request_mask(client), pancreas) > 0.9
