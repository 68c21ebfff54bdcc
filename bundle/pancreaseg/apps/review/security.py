"""Access control. The page shows patients' scans and changes files, so only the user who started it may reach it."""

import secrets

from flask import Flask, Response, abort, current_app, request

from pancreaseg.apps.origins import CROSS_ORIGIN_MESSAGE, LOOPBACK_HOSTS, is_cross_origin

RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # no scan is left in the browser's cache
}
MAX_REQUEST_BYTES = 2**24
TOKEN_MESSAGE = (
    "This browser does not have the server's token. Open the whole address that pancreaseg review printed, with its "
    "?token=. To keep unsaved edits, open it in a new tab and then try again here."
)


def _refuse_cross_origin() -> None:
    if is_cross_origin(request.headers):
        abort(403, CROSS_ORIGIN_MESSAGE)


def require_token() -> None:
    """Refuse a request whose `token` parameter is not the server's.

    The page keeps the token in local storage. A cookie would also be sent to other accounts' servers on other ports.
    """
    if not secrets.compare_digest(request.args.get("token", "").encode(), current_app.config["TOKEN"].encode()):
        abort(403, TOKEN_MESSAGE)


def _add_headers(response: Response) -> Response:
    response.headers.update(RESPONSE_HEADERS)
    return response


def protect_app(app: Flask) -> None:
    """Give `app` a random token, and refuse requests for another host or from another origin."""
    app.config.update(
        TOKEN=secrets.token_hex(24), TRUSTED_HOSTS=list(LOOPBACK_HOSTS), MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES
    )
    app.before_request(_refuse_cross_origin)
    app.after_request(_add_headers)
