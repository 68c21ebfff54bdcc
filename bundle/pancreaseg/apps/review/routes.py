"""The page's HTTP API. A request names a case and the version of it that the user saw, and never a path."""

import base64
import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from flask import Blueprint, Flask, Response, abort, current_app, request
from pydantic import BaseModel, ValidationError
from werkzeug.exceptions import HTTPException

from pancreaseg.apps.review.case_summary import list_cases, summarize_case
from pancreaseg.apps.review.editor import Editor, crop_voxel_set
from pancreaseg.apps.review.edits import Edit
from pancreaseg.apps.review.security import protect_app, require_token
from pancreaseg.apps.review.session_cache import MaskVersion, SessionCache
from pancreaseg.errors import InputError, one_line
from pancreaseg.results.case import Case, IncompleteError
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.review import ConflictError, Review

if TYPE_CHECKING:
    from pancreaseg.apps.segmenter import Segmenter

pages = Blueprint("pages", __name__)  # static files, which hold no data
api = Blueprint("api", __name__, url_prefix="/api")
api.before_request(require_token)


class EditsRequest(BaseModel):
    """All edits since the mask was saved."""

    edits: list[Edit]


class VerdictRequest(BaseModel):
    """A verdict, or None to clear it."""

    verdict: Literal["accepted", "rejected"] | None


def _get_cache() -> SessionCache:
    return current_app.config["SESSION_CACHE"]


def _get_case() -> Case:
    output_directory = current_app.config["OUTPUT_DIRECTORY"]
    name = request.args["name"]
    if f"{name}.json" not in os.listdir(output_directory.path):
        abort(404, f"{name}: the output directory has no such case")
    return output_directory.case(name)


def _get_mask_version() -> MaskVersion:
    return _get_case(), request.args["mask_digest"]


def _get_editor() -> Editor:
    return _get_cache().get_editor(*_get_mask_version())


def _encode_mask(cropped: np.ndarray, start: Sequence[int] | np.ndarray) -> dict[str, Any]:
    """Return a bounding box and one bit for each voxel in it."""
    bits = base64.b64encode(np.packbits(cropped, bitorder="little").tobytes()).decode()
    return {"start": list(map(int, start)), "size": cropped.shape, "bits": bits}


@pages.get("/")
def get_gallery_page() -> Response:
    """Return the gallery's HTML."""
    return current_app.send_static_file("gallery.html")


@pages.get("/case")
def get_case_page() -> Response:
    """Return the editor's HTML."""
    return current_app.send_static_file("case.html")


@api.get("/cases")
def get_cases() -> dict[str, Any]:
    """Return every case's summary, in the gallery's order."""
    output_directory = current_app.config["OUTPUT_DIRECTORY"]
    return {"directory": output_directory.path.name, "cases": list_cases(output_directory)}


@api.get("/case")
def get_case_summary() -> dict[str, Any]:
    """Return one case's summary."""
    return asdict(summarize_case(_get_case()))


@api.get("/thumbnail")
def get_thumbnail() -> Response:
    """Return the case's gallery picture."""
    return Response(_get_cache().get_thumbnail(*_get_mask_version()), mimetype="image/jpeg")


@api.get("/grid")
def get_grid() -> dict[str, Any]:
    """Open the case, and return the shape and spacing of its canonical view."""
    editor = _get_editor()
    _get_cache().verify_case(*_get_mask_version())
    return {"shape": editor.shape, "spacing_mm": editor.view.spacing_mm.tolist()}


@api.get("/plane/<int:axis>/<int:index>")
def get_plane(axis: int, index: int) -> Response:
    """Return one slice in HU."""
    return Response(_get_editor().get_plane(axis, index).tobytes(), mimetype="application/octet-stream")


@api.get("/uncertainty")
def get_uncertainty() -> dict[str, Any]:
    """Return the region where the model is uncertain, and the voxels to jump to."""
    uncertainty = _get_cache().get_uncertainty(*_get_mask_version())
    return {"region": _encode_mask(uncertainty.region, uncertainty.start), "peaks": uncertainty.peaks.tolist()}


@api.post("/mask")
def preview_edits() -> dict[str, Any]:
    """Return the mask after the edits. Nothing is saved."""
    editor = _get_editor()
    state = editor.apply_edits(EditsRequest.model_validate(request.json).edits)
    mask = _encode_mask(*crop_voxel_set(state.mask, editor.shape))
    return {**mask, "volume_ml": state.mask.size * editor.scan.voxel_ml, "warning": state.warning}


@api.post("/save")
def save_edits() -> dict[str, Any]:
    """Save the edited mask, and return the case's new summary."""
    try:
        _get_cache().save_edits(*_get_mask_version(), EditsRequest.model_validate(request.json).edits)
    except IncompleteError as error:
        return {**get_case_summary(), "warning": one_line(error)}
    return get_case_summary()


@api.post("/verdict")
def set_verdict() -> dict[str, Any]:
    """Record or clear a verdict, and return the case's new summary. Only a case that can be shown can be accepted."""
    verdict = VerdictRequest.model_validate(request.json).verdict
    if verdict == "accepted":
        _get_cache().verify_case(*_get_mask_version())
    Review(_get_case(), request.args["revision"]).judge(verdict)
    return get_case_summary()


def _format_error(error: Exception) -> tuple[dict[str, str], int]:
    if isinstance(error, HTTPException):
        return {"error": str(error.description)}, error.code or 500
    return {"error": one_line(error)}, 409 if isinstance(error, ConflictError) else 400


def create_app(output_directory: OutputFolder, segmenter: "Segmenter") -> Flask:
    """Return the review application. `app.config["TOKEN"]` is the token that its API requires."""
    app = Flask(__name__, static_folder="page")
    app.config.update(OUTPUT_DIRECTORY=output_directory, SESSION_CACHE=SessionCache(segmenter))
    protect_app(app)
    app.register_blueprint(pages)
    app.register_blueprint(api)
    for error_type in (HTTPException, InputError, OSError, ValidationError):
        app.register_error_handler(error_type, _format_error)
    return app
