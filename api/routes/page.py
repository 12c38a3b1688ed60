"""The web page: the files in api/web, and the summaries that they draw."""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.staticfiles import StaticFiles

from api.access import is_page_file
from api.routes import overview

_FILES = StaticFiles(directory=Path(__file__).parent.parent / "web")
_HEADERS = {
    # Trusted Types make the browser refuse any string as markup, so a name can only ever be text.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Checked on each load, so that an upgrade never leaves a browser with modules of two versions.
    "Cache-Control": "no-cache",
}

router = APIRouter()
router.include_router(overview.router)


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def page(request: Request) -> Response:
    return await _file(request, "index.html")


@router.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
async def reference(request: Request) -> Response:
    return await _file(request, "docs.html")


@router.api_route("/web/{path:path}", methods=["GET", "HEAD"], include_in_schema=False)
async def page_file(request: Request, path: str) -> Response:
    if not is_page_file(f"/web/{path}"):
        raise HTTPException(404)
    return await _file(request, path)


async def _file(request: Request, path: str) -> Response:
    response = await _FILES.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
