"""The MONAI Label app. `pancreaseg serve` copies this file to where Label looks for a main.py."""

import threading
import time
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from pancreaseg import __version__
from pancreaseg.apps.label.clicks import RIGHT_HANDED, ClickedScan
from pancreaseg.apps.label.imports import without_unused_packages
from pancreaseg.apps.label.models import Models
from pancreaseg.apps.label.studies import CONVERTED, converted_folder, study_of
from pancreaseg.apps.label.submissions import entry_of
from pancreaseg.apps.label.viewer import label_on_scan, write_mask
from pancreaseg.apps.segmenter import Segmenter
from pancreaseg.bundle_config import assign
from pancreaseg.errors import InputError
from pancreaseg.files import file_stamp
from pancreaseg.io.names import case_name, volumes_in
from pancreaseg.networks.model import model_id
from pancreaseg.paths import BUNDLE_ROOT
from pancreaseg.plan import Plan
from pancreaseg.structures import GLAND

with without_unused_packages():
    from monailabel.config import settings
    from monailabel.datastore.local import LocalDatastore
    from monailabel.interfaces.app import MONAILabelApp
    from monailabel.interfaces.datastore import Datastore, DefaultLabelTag
    from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
    from monailabel.interfaces.tasks.strategy import Strategy
    from monailabel.interfaces.tasks.train import TrainTask
    from monailabel.tasks.activelearning.random import Random
    from monailabel.tasks.infer.bundle import BundleInferTask

NAME, CLICKS = "pancreaseg", "pancreaseg_clicks"
DEFAULT_MINUTES = 10.0
RANKING_SECONDS = 30.0  # the longest that one request spends on scans that it has not yet ranked


class Studies(LocalDatastore):
    """Label's folder of scans, which also lists the NIfTI copies of those in other formats."""

    def __init__(self, folder: str) -> None:
        self.copies = converted_folder(Path(folder))
        super().__init__(
            folder,
            extensions=[*settings.MONAI_LABEL_DATASTORE_FILE_EXT, f"*{CONVERTED}"],
            auto_reload=settings.MONAI_LABEL_DATASTORE_AUTO_RELOAD,
            read_only=settings.MONAI_LABEL_DATASTORE_READ_ONLY,
        )

    def _list_files(self, path: str, patterns: list[str]) -> dict[str, str]:
        copies = volumes_in(self.copies) if path == self._datastore.image_path() else []
        names = [case_name(copy) + CONVERTED for copy in copies]
        return super()._list_files(path, patterns) | dict(zip(names, names))

    def _filename(self, id: str, ext: str) -> str:
        return str(self.copies / f"{id}.nii.gz") if ext == CONVERTED else id + ext

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        """3D Slicer saves a download under `name`."""
        info = super().get_image_info(image_id)
        return {**info, "name": Path(info["name"]).name} if "name" in info else info

    def entry(self, image_id: str) -> dict[str, Any]:
        """Of a dataset's training list."""
        image = Path(self.get_image_uri(image_id))
        label = Path(self.get_label_uri(image_id, DefaultLabelTag.FINAL))
        label = label_on_scan(label, image, self.copies.with_name("moved_labels"))
        entry = entry_of(str(image), str(label), self.get_label_info(image_id, DefaultLabelTag.FINAL))
        return {**entry, "patient": study_of(image) if image.parent == self.copies else None}


class Infer(BundleInferTask):
    """Label's own bundle task, on the weights of any model folder."""

    def __init__(self, model: Path, device: str) -> None:
        self.model, self.model_id, self.device = model, model_id(model), device
        super().__init__(str(BUNDLE_ROOT), {}, type="segmentation", load_strict=True)
        self.path = [str(model / "model.pt")]
        self._config.update(device=[device], model_filename=["model.pt"])

    def _load_bundle_config(self, path: str, config: str) -> Any:
        parser = super()._load_bundle_config(path, config)
        assign(parser, "model_dir", self.model)
        return parser

    def __call__(self, request: dict[str, Any], callbacks: Any = None) -> Any:
        return super().__call__({**request, "device": self.device}, callbacks)

    def writer(self, data: dict[str, Any], extension: str | None = None, dtype: Any = None) -> tuple[Any, Any]:
        """In place of Label's, which is slower and does not put the mask where a viewer puts the scan."""
        if not data.get("result_write_to_file", True):
            return data["segmented"].mask, data["result"]
        return str(write_mask(data["segmented"], extension or data.get("result_extension"))), data["result"]


class Clicks(InferTask):
    """Of the type for which 3D Slicer's plug-in offers points. Only the scan that was last asked for is kept."""

    def __init__(self, model: Path, device: str) -> None:
        description = "The automatic mask, corrected by foreground and background points"
        super().__init__(InferType.DEEPGROW, {GLAND: 1}, 3, description, {RIGHT_HANDED: True})
        self.segmenter, self._turn = Segmenter(model, device), threading.Lock()
        self._open: tuple[Any, ClickedScan] | None = None

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        path = Path(request["image"])
        with self._turn:
            if self._open is None or self._open[0] != (path, file_stamp(path)):
                self._open = (path, file_stamp(path)), ClickedScan(self.segmenter.segment(path))
            result = self._open[1].answer(request)
        return str(write_mask(result, request.get("result_extension"))), dict(result.report)


class FineTune(TrainTask):
    def __init__(self, models: Models, device: str) -> None:
        super().__init__("Fine-tune both networks on the submitted labels, and switch if the result is no worse")
        self.models, self.device = models, device

    def config(self) -> dict[str, Any]:
        return {"minutes": DEFAULT_MINUTES}

    def stats(self) -> dict[str, Any]:
        return self.models.stats()

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        entries = [datastore.entry(image) for image in sorted(datastore.get_labeled_images())]
        return self.models.fine_tune(entries, float(request.get("minutes", DEFAULT_MINUTES)), self.device)


class LeastConfident(Strategy):
    """Unlabelled scans, least confident first. One that was passed over comes back after all the others."""

    def __init__(self, app: "PancreasApp") -> None:
        super().__init__("The unlabelled scan that the model is least confident of")
        self.app, self.offered = app, set[str]()

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any] | None:
        task, deadline, ranked = self.app.current_task(), time.monotonic() + RANKING_SECONDS, {}
        for image in datastore.get_unlabeled_images():
            known = datastore.get_image_info(image).get(NAME, {})
            if known.get("model") != task.model_id and time.monotonic() < deadline:
                try:
                    confidence = task({"image": datastore.get_image_uri(image), "skip_writer": True})[1]["result"][
                        "ranking_score"
                    ]
                except InputError:
                    confidence = None
                known = {"model": task.model_id, "confidence": confidence}
                datastore.update_image_info(image, {NAME: known})
            if known.get("confidence") is not None:
                ranked[image] = known["confidence"]
        if not ranked:
            return None
        if self.offered >= ranked.keys():
            self.offered.clear()
        image = min(sorted(ranked.keys() - self.offered), key=ranked.__getitem__)
        self.offered.add(image)
        return {"id": image, "confidence": ranked[image]}


class PancreasApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.models, self.device = Models(Path(conf["model"]), Path(app_dir)), conf["device"]
        self._reloading = threading.Lock()
        super().__init__(app_dir, studies, conf, NAME, "The pancreas in CT. Research use only.", __version__)

    def init_datastore(self) -> Studies:
        return Studies(self.studies)

    def init_infers(self) -> dict[str, InferTask]:
        model = self.models.current()
        clicks = {CLICKS: Clicks(model, self.device)} if Plan.load(model).corrector else {}
        return {NAME: Infer(model, self.device), **clicks}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {NAME: FineTune(self.models, self.device)}

    def init_strategies(self) -> dict[str, Strategy]:
        return {"least_confident": LeastConfident(self), "random": Random()}

    def current_task(self) -> Infer:
        """Label fine-tunes in another process, so new weights are noticed here."""
        with self._reloading:
            if self._infers[NAME].model != self.models.current():
                self._infers.update(self.init_infers())
            return self._infers[NAME]

    def infer(self, request: dict[str, Any], datastore: Datastore | None = None) -> dict[str, Any]:
        self.current_task()
        try:
            return super().infer(request, datastore)
        except InputError as error:
            raise HTTPException(422, str(error)) from None

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        return super().next_sample({**request, "strategy": request.get("strategy") or "least_confident"})
