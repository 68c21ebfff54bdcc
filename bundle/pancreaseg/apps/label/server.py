"""Starting MONAI Label's own server, for this machine alone."""

import importlib.util
import json
import os
import shutil
from pathlib import Path

from pancreaseg.apps.label.imports import without_unused_packages
from pancreaseg.apps.label.studies import APP_FOLDER, convert_studies
from pancreaseg.devices import choose_device
from pancreaseg.errors import InputError
from pancreaseg.paths import STARTER_MODEL
from pancreaseg.plan import Plan


def serve(studies: Path, model: Path | None, device: str | None, port: int) -> None:
    """Serve until stopped. The app and its fine-tuned models live in STUDIES/.pancreaseg."""
    if importlib.util.find_spec("monailabel") is None:
        raise InputError(
            f"MONAI Label is not installed; in the checkout, run: make serve STUDIES={studies}, or the two pip "
            "commands in docs/install.md"
        )
    model, app = (model or STARTER_MODEL).resolve(), studies.resolve() / APP_FOLDER
    Plan.load(model)
    device = str(choose_device(device))
    convert_studies(app.parent)
    shutil.copyfile(Path(__file__).with_name("app.py"), app / "main.py")
    # Label reads its settings from the environment, here and in the process that it starts to train.
    os.environ.setdefault("PYTHONPATH", str(app))
    os.environ.update(
        MONAI_LABEL_APP_DIR=str(app),
        MONAI_LABEL_STUDIES=str(app.parent),
        MONAI_LABEL_APP_CONF=json.dumps({"model": str(model), "device": device}),
        MONAI_LABEL_SERVER_PORT=str(port),
        MONAI_LABEL_SESSION_PATH=str(app / "sessions"),
        MONAI_LABEL_AUTO_UPDATE_SCORING="false",
        # Label's default is "*". Its own launcher fails on this setting.
        MONAI_LABEL_CORS_ORIGINS=json.dumps([f"http://127.0.0.1:{port}"]),
    )
    import uvicorn

    from pancreaseg.apps.label.security import protect_app

    with without_unused_packages():
        from monailabel.app import app as server

    del os.environ["MONAI_LABEL_CORS_ORIGINS"]  # the training process fails on it too
    protect_app(server)
    uvicorn.run(server, host="127.0.0.1", port=port, access_log=False)
