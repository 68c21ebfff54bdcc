"""Serving the page, on loopback only."""

import logging
import mimetypes
import sys
from collections.abc import Sequence
from pathlib import Path
from threading import Thread

from flask import Flask
from werkzeug.serving import ThreadedWSGIServer

from pancreaseg.apps.review.routes import create_app
from pancreaseg.apps.segmenter import Segmenter
from pancreaseg.errors import InputError
from pancreaseg.io.jobs import Job
from pancreaseg.results.folder import OutputFolder
from pancreaseg.results.relocate import relocate


class LoopbackServer(ThreadedWSGIServer):
    """Serves the review application on 127.0.0.1. Port 0 takes any free port."""

    def __init__(self, app: Flask, port: int) -> None:
        logging.getLogger("werkzeug").setLevel(logging.WARNING)  # a line for each request would bury the address
        mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say otherwise
        super().__init__("127.0.0.1", port, app)
        self.token = app.config["TOKEN"]

    def server_bind(self) -> None:
        try:
            super().server_bind()
        except OSError as error:
            raise InputError(f"port {self.port}: {error.strerror}; choose another with --port") from None

    @property
    def origin(self) -> str:
        """The scheme, host and port."""
        return f"http://{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """The address to open, with the token."""
        return f"{self.origin}/?token={self.token}"


def serve(folder: OutputFolder, scans: Sequence[Job], model: Path | None, device: str | None, port: int) -> None:
    """Serve the review page of an output directory until Ctrl-C."""
    app = create_app(folder, Segmenter(model, device))
    with LoopbackServer(app, port) as server:
        if lost := relocate(folder, scans):
            names = ", ".join(lost[:5]) + (f" and {len(lost) - 5} more" if len(lost) > 5 else "")
            print(f"pancreaseg: the scan is moved, changed or unknown for {names}; give --scans", file=sys.stderr)
        Thread(target=app.config["SESSION_CACHE"].prefetch_thumbnails, args=[folder], daemon=True).start()
        print(f"Review at {server.url} and stop with Ctrl-C.", flush=True)
        server.serve_forever()
