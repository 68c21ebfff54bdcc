"""The review server without a browser: saving, its guards, and what reruns and training make of a reviewed folder."""

import json
import os
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from dicom_series import make_series, save_series
from helpers import cli, refusal, voxels
from review_folder import add_case, break_cases, install_click_model, small_phantom, summary

from pancreaseg import InputError
from pancreaseg.apps.review.routes import create_app
from pancreaseg.apps.review.server import LoopbackServer
from pancreaseg.data.dataset import read_dataset
from pancreaseg.io.jobs import find_jobs
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.relocate import relocate

RELEASE = Path(__file__).parent / "fixtures/0.2.0"
HU, MASK, AFFINE = small_phantom()
DAB = {"kind": "stroke", "adds": True, "axis": 0, "radius_mm": 4.5, "voxels": [[2, 3, 4]]}  # five voxels
PUBLIC_ROUTES = ("/", "/case", "/page/<path:filename>")


def create_query(client, **parameters):
    return {"token": client.application.config["TOKEN"], **parameters}


def list_cases(client):
    return client.get("/api/cases", query_string=create_query(client)).json["cases"]


class Tab:
    """Sends requests as the page does, with the version of the case that it last saw."""

    def __init__(self, client, name):
        self.client = client
        self.summary = client.get("/api/case", query_string=create_query(client, name=name)).json

    @property
    def query(self):
        return create_query(self.client, **{key: self.summary[key] for key in ("name", "revision", "mask_digest")})

    def get(self, path):
        return self.client.get(f"/api/{path}", query_string=self.query)

    def post(self, path, **content):
        response = self.client.post(f"/api/{path}", query_string=self.query, json=content)
        if "revision" in response.json:
            self.summary = response.json
        return response


@pytest.fixture
def root(tmp_path):
    for shift, name in enumerate("abc"):
        add_case(tmp_path, name, HU + shift, MASK, AFFINE, confidence=[0.9, 0.5, 0.7][shift])
    return tmp_path


@pytest.fixture
def client(tmp_path, segmenter):
    return create_app(OutputFolder(tmp_path / "out"), segmenter).test_client()


def test_the_gallery_is_worst_first(root, client):
    add_case(root, "d", HU, MASK, AFFINE, confidence=0.95, flags=["implausible_volume"])
    Tab(client, "b").post("verdict", verdict="rejected")
    assert [case["name"] for case in list_cases(client)] == ["d", "c", "a", "b"]


def test_case_list_keeps_a_visit_together_at_its_most_urgent_scan(root, client):
    add_case(root, "p_arterial", HU, MASK, AFFINE, confidence=0.99, patient="p", visit="1")
    add_case(root, "p_portal", HU, MASK, AFFINE, confidence=0.6, patient="p", visit="1")
    add_case(root, "p_later", HU, MASK, AFFINE, confidence=0.8, patient="p", visit="2")
    assert [case["name"] for case in list_cases(client)] == ["b", "p_arterial", "p_portal", "c", "p_later", "a"]


def test_case_list_names_the_cause_for_each_case_without_a_usable_result(root, client):
    add_case(root, "=formula", HU, MASK, AFFINE)
    (root / "out/notes.json").write_text("{}")
    break_cases(root)
    errors = {case["name"]: case["error"] for case in list_cases(client) if case["error"]}
    assert errors.keys() == {"broken_report", "failed_scan", "missing_mask", "truncated_mask"}
    assert "not valid JSON" in errors["broken_report"]
    assert "Hounsfield" in errors["failed_scan"]
    assert "is missing" in errors["missing_mask"]
    assert "truncated" in errors["truncated_mask"]


def test_scan_that_is_replaced_while_open_takes_no_acceptance_or_correction(root, client):
    tab = Tab(client, "a")
    assert tab.get("grid").status_code == 200
    assert tab.get("thumbnail").status_code == 200
    shutil.copy(root / "scans/c.nii", root / "scans/a.nii")
    assert "has changed" in tab.post("verdict", verdict="accepted").json["error"]
    assert "has changed" in tab.post("save", edits=[DAB]).json["error"]
    assert "has changed" in tab.get("thumbnail").json["error"]
    assert summary(root)["a"]["verdict"] == ""


def test_save_refuses_edits_that_change_no_voxel(root, client):
    response = Tab(client, "a").post("save", edits=[DAB, {**DAB, "adds": False}])
    assert "change no voxel" in response.json["error"]
    assert summary(root)["a"]["mask_source"] == "model"


def test_uncertainty_comes_from_the_model_without_a_probability_file(root, client, segmenter, monkeypatch):
    probability = np.zeros(MASK.shape, np.float32)
    probability[10:13, 20:23, 5:8] = 0.3
    probability[11, 21, 6] = 0.5
    monkeypatch.setattr(segmenter, "segment", lambda scan: SimpleNamespace(probability=probability))
    files = sorted((root / "out").glob("*"))
    assert Tab(client, "a").get("uncertainty").json["peaks"] == [[6, 21, 11]]
    assert sorted((root / "out").glob("*")) == files


def test_saving_keeps_the_automatic_mask_and_measures_the_corrected_one(root, client):
    tab, before = Tab(client, "a"), summary(root)["a"]
    tab.post("save", edits=[DAB]), tab.post("save", edits=[{**DAB, "voxels": [[3, 3, 4]]}])
    assert (voxels(root / "out/before_review/a.nii.gz") == MASK).all()
    assert voxels(root / "out/a.nii.gz").sum() == MASK.sum() + 10
    row = summary(root)["a"]
    assert (row["verdict"], row["mask_source"], row["confidence"]) == ("corrected", "corrected", "")
    assert float(row["volume_ml"]) == pytest.approx(float(before["volume_ml"]) + 10 * 0.128, abs=0.002)


def test_a_second_tab_overwrites_nothing(root, client):
    first, second = Tab(client, "a"), Tab(client, "a")
    second.get("grid"), first.post("save", edits=[DAB])
    assert second.post("save", edits=[{**DAB, "radius_mm": 9}]).status_code == 409
    assert "another tab" in second.post("verdict", verdict="rejected").json["error"]
    assert voxels(root / "out/a.nii.gz").sum() == MASK.sum() + 5 and summary(root)["a"]["verdict"] == "corrected"


def test_a_kill_at_any_step_of_a_save_loses_nothing_that_was_saved(root, client, monkeypatch):
    tab, states = Tab(client, "a"), []
    tab.post("save", edits=[DAB])

    def watched(step):
        def after_a_copy(*arguments, **options):
            states.append(shutil.copytree(root / "out", root / f"killed{len(states)}"))
            return step(*arguments, **options)

        return after_a_copy

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", watched(os.replace))
        patch.setattr(Path, "unlink", watched(Path.unlink))
        tab.post("save", edits=[{**DAB, "voxels": [[3, 3, 4]]}])
    assert any(not (state / "a.nii.gz").exists() for state in states)
    for folder in map(OutputFolder, states):
        folder.recover()
        case = folder.case("a")
        assert voxels(case["mask"]).sum() - MASK.sum() in (5, 10) and case.decision(case.stored()) == "corrected"


def test_a_stroke_holds_through_a_later_click_and_undo_runs_no_model(root, client, monkeypatch):
    tab = Tab(client, "a")
    seen = install_click_model(monkeypatch).clicks
    click = {"kind": "click", "adds": False, "voxel": [2, 3, 6]}
    volumes = [tab.post("mask", edits=edits).json["volume_ml"] for edits in ([], [DAB, click], [DAB, click, DAB])]
    assert np.diff(volumes) == pytest.approx([5 * 0.128, 0]) and len(seen) == 1
    assert "outside the scan" in tab.post("mask", edits=[{**click, "voxel": [999, 0, 0]}]).json["error"]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_brushed_slices_spread_to_the_one_between(tmp_path, client, order):
    image, label = (nib.Nifti1Image(array, AFFINE) for array in (HU, MASK))
    turn = [[order[0], 1], [order[1], 1], [order[2], -1]]
    image, label = image.as_reoriented(turn), label.as_reoriented(turn)
    add_case(tmp_path, "a", voxels(image), voxels(label), image.affine)
    tab, z = Tab(client, "a"), int(MASK.sum((0, 1)).argmax())
    x, y = np.argwhere(MASK[:, :, z]).mean(0).astype(int).tolist()
    erased = [{**DAB, "adds": False, "radius_mm": 50, "voxels": [[z + step, y, x]]} for step in (-1, 1)]
    assert "nothing to spread" in tab.post("mask", edits=[{"kind": "spread"}]).json["error"]
    tab.post("save", edits=[*erased, {"kind": "spread"}])
    saved = voxels(nib.as_closest_canonical(nib.load(tmp_path / "out/a.nii.gz")))
    assert saved[:, :, z].sum() < 0.7 * MASK[:, :, z].sum()


def test_a_rerun_leaves_reviewed_cases_alone_and_adds_files_from_their_masks(root, client, model, segmenter):
    Tab(client, "a").post("save", edits=[DAB]), Tab(client, "b").post("verdict", verdict="accepted")
    masks, rows = {name: (root / f"out/{name}.nii.gz").read_bytes() for name in "abc"}, summary(root)
    cli("segment", root / "scans", "--output", root / "out", "--model", model, "--structures", "--until", "coarse")
    assert [name for name in "abc" if (root / f"out/{name}.nii.gz").read_bytes() == masks[name]] == ["a", "b"]
    assert [summary(root)[name] for name in "ab"] == [rows[name] for name in "ab"]
    assert ((voxels(root / "out/b_structures.nii.gz") > 0) == MASK).all()
    with pytest.raises(InputError, match="was reviewed"):
        segmenter.segment(root / "scans/b.nii").save(root / "out")


def test_a_mask_edited_elsewhere_loses_its_verdict_and_can_be_corrected(root, client):
    Tab(client, "a").post("verdict", verdict="accepted")
    nib.save(nib.Nifti1Image(np.zeros_like(MASK), AFFINE), root / "out/a.nii.gz")
    tab = Tab(client, "a")
    assert (tab.summary["verdict"], tab.summary["volume_ml"], tab.get("thumbnail").status_code) == (None, 0, 200)
    assert tab.post("save", edits=[DAB]).json["verdict"] == "corrected" and voxels(root / "out/a.nii.gz").sum() == 5


def test_a_moved_or_changed_scan_is_named_and_a_moved_one_is_found_again(root, client):
    (root / "moved").mkdir()
    (root / "scans/a.nii").rename(root / "moved/renamed.nii")
    shutil.copy(root / "scans/c.nii", root / "scans/b.nii")
    assert f"no longer at {root / 'scans/a.nii'}" in Tab(client, "a").get("grid").json["error"]
    assert "b.nii has changed" in Tab(client, "b").get("grid").json["error"]
    assert relocate(OutputFolder(root / "out"), find_jobs([root / "scans", root / "moved"], root / "out")) == ["b"]
    assert Tab(client, "a").get("grid").json["shape"] == list(HU.shape[::-1])


def test_a_folder_of_release_0_2_0_is_pointed_at_its_scans_and_corrected(tmp_path, client):
    folder = OutputFolder(shutil.copytree(RELEASE / "output", tmp_path / "out"))
    assert "--scans" in Tab(client, "ct").get("grid").json["error"]
    assert relocate(folder, find_jobs(RELEASE / "scans", folder.path)) == []
    assert Tab(client, "ct").post("save", edits=[DAB]).json["verdict"] == summary(tmp_path)["ct"]["verdict"]
    assert (folder.path / "before_review/ct.nii.gz").read_bytes() == (RELEASE / "output/ct.nii.gz").read_bytes()


@pytest.mark.parametrize(
    "headers",
    [{"Host": "other.example"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
def test_other_hosts_and_origins_are_refused(root, client, headers):
    asked = {"query_string": Tab(client, "a").query, "headers": headers}
    assert client.get("/api/thumbnail", **asked).status_code in (400, 403)
    assert client.post("/api/verdict", json={"verdict": "accepted"}, **asked).status_code in (400, 403)
    assert summary(root)["a"]["verdict"] == ""


@pytest.mark.parametrize("token", [None, "", "0" * 48, "é"])
def test_every_api_route_requires_the_token(root, client, token):
    query = {**Tab(client, "a").query, "token": token}
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.rule not in PUBLIC_ROUTES]
    assert rules
    for rule in rules:
        path = rule.build(dict.fromkeys(rule.arguments, 0))[1]
        method = "POST" if "POST" in rule.methods else "GET"
        response = client.open(path, method=method, query_string=query, json={"verdict": "rejected", "edits": [DAB]})
        assert response.status_code == 403, path
    assert summary(root)["a"]["verdict"] == ""


def test_each_server_has_its_own_token(tmp_path, segmenter, client):
    other_app = create_app(OutputFolder(tmp_path / "out"), segmenter)
    assert other_app.config["TOKEN"] != client.application.config["TOKEN"]


def test_a_name_is_never_a_path(root, client):
    shutil.copytree(root / "out", root / "other")
    for name in ("../other/a", str(root / "other/a")):
        assert client.get("/api/case", query_string=create_query(client, name=name)).status_code == 404
    assert client.get("/page/../routes.py").status_code == 404


def test_the_command_names_what_stops_it(root, client, model, capsys):
    assert "holds no result" in refusal(capsys, "review", root / "scans")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in refusal(capsys, "review", root / "out", "--model", model, "--port", taken.getsockname()[1])
    with LoopbackServer(client.application, 0) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"


def test_training_reads_the_accepted_and_corrected_masks(root, client):
    with pytest.raises(InputError, match="has been accepted or corrected"):
        read_dataset(root / "out")
    add_case(root, "d", HU, MASK, AFFINE)
    Tab(client, "a").post("save", edits=[DAB])
    Tab(client, "b").post("verdict", verdict="accepted"), Tab(client, "c").post("verdict", verdict="rejected")
    dataset = read_dataset(root / "out")
    assert {case.name: case.read_gland().voxels.sum() - MASK.sum() for case in dataset.training} == {"a": 5, "b": 0}
    assert dataset.left_out == ("c: rejected", "d: not reviewed")
    shutil.copy(root / "scans/c.nii", root / "scans/b.nii")
    with pytest.raises(InputError, match=r"b\.nii was written to"):
        read_dataset(root / "out")


def test_training_reads_the_reviewed_one_of_two_series_in_a_folder(tmp_path, client, model):
    for number in (3, 7):
        save_series(make_series(nib.Nifti1Image(HU + number, AFFINE), number=number), tmp_path / "study")
    cli("segment", tmp_path / "study", "--output", tmp_path / "out", "--model", model, "--until", "coarse")
    Tab(client, "study_series7").post("save", edits=[DAB])
    (case,) = read_dataset(tmp_path / "out").training
    assert case.read_image().voxels.max() == HU.max() + 7 and case.read_gland().voxels.any()
    assert str(tmp_path) not in json.dumps([summary(tmp_path), (tmp_path / "out/study_series7.json").read_text()])


def test_the_first_pictures_are_drawn_before_the_page_asks(root, segmenter, monkeypatch):
    app = create_app(OutputFolder(root / "out"), segmenter)
    (root / "scans/b.nii").unlink()  # the worst case, whose failure must not stop the rest
    app.config["SESSION_CACHE"].prefetch_thumbnails(app.config["OUTPUT_DIRECTORY"])
    monkeypatch.setattr("pancreaseg.apps.review.session_cache.render_thumbnail", None)
    assert [Tab(app.test_client(), name).get("thumbnail").status_code for name in "abc"] == [200, 400, 200]
