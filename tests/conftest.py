import os
from pathlib import Path

import nibabel as nib
import pytest
from filelock import FileLock

from pancreaseg import Segmenter
from pancreaseg.apps.cli import main
from pancreaseg.data.phantom import make_phantom, write_dataset
from pancreaseg.plan import Plan

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the tests' scan paths and secrets out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PANCREASEG_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder. Its model, trained on phantoms, is the one that most tests use."""
    if made_before := os.environ.get("PANCREASEG_DEMO"):  # spares a minute of each run while you work on one test
        return Path(made_before)
    root = tmp_path_factory.getbasetemp()
    folder = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "demo"  # parallel workers share one
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "evaluation/report.html").exists():
            main(["demo", "--output", str(folder)])
    return folder


@pytest.fixture(scope="session")
def model(demo):
    return demo / "model"


@pytest.fixture(scope="session")
def plan(model):
    return Plan.load(model)


@pytest.fixture(scope="session")
def segmenter(model):
    return Segmenter(model)


@pytest.fixture(scope="session")
def phantom():
    """A CT and its label that no model has seen, with a different length along each axis."""
    return make_phantom(100)


@pytest.fixture(scope="session")
def scan_path(phantom, tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "ct.nii.gz"
    nib.save(phantom[0], path)
    return path


@pytest.fixture(scope="session")
def reference(segmenter, scan_path):
    return segmenter.segment(scan_path)


@pytest.fixture(scope="session")
def small_dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("small"), training=4, validation=1, spacing_mm=(4.0, 4.0, 6.0))


@pytest.fixture(scope="session")
def real():
    if not (SHARED / "pancreas").is_dir():
        pytest.skip(f"the real CT data is not at {SHARED}")
    return SHARED
