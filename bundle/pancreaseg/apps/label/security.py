"""Middleware that keeps other websites away from the MONAI Label server."""

from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from starlette.middleware.base import RequestResponseEndpoint

from pancreaseg.apps.origins import CROSS_ORIGIN_MESSAGE, LOOPBACK_HOSTS, is_cross_origin


async def _refuse_cross_origin(request: Request, call_next: RequestResponseEndpoint) -> Response:
    if is_cross_origin(request.headers):
        return JSONResponse({"detail": CROSS_ORIGIN_MESSAGE}, 403)
    return await call_next(request)


def protect_app(app: FastAPI) -> None:
    """Refuse requests for another host or from another origin before they reach an endpoint.

    Label's CORS middleware only hides the response from the other origin: the request itself would still run.
    """
    app.middleware("http")(_refuse_cross_origin)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_HOSTS)
