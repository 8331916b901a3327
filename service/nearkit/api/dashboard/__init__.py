"""The dashboard and the API reference. The files hold no data, so they need no key."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response

from nearkit_client.errors import NotFound

FOLDER = Path(__file__).parent / "static"
PAGES = {"/": "index.html", "/docs": "reference.html"}

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types on and no policy, the browser refuses to parse any string as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def mount(app: Starlette) -> None:
    """Adds `/`, `/docs` and `/static/...`. The files are read once, so no request names a path on disk."""
    files = {
        f"/static/{path.name}": (path.read_bytes(), _TYPES[path.suffix])
        for path in FOLDER.iterdir()
        if path.suffix in _TYPES
    }
    files |= {route: files.pop(f"/static/{name}") for route, name in PAGES.items()}

    def serve(route: str) -> Response:
        if route not in files:
            raise NotFound("the dashboard has no such file")
        content, kind = files[route]
        return Response(content, media_type=kind, headers=_HEADERS)

    async def asset(request: Request) -> Response:
        return serve(f"/static/{request.path_params['name']}")

    for route in PAGES:

        async def page(request: Request, route: str = route) -> Response:
            return serve(route)

        app.add_route(route, page, include_in_schema=False)
    app.add_route("/static/{name}", asset, include_in_schema=False)
