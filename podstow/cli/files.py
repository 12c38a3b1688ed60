"""Turns FILE arguments into the bytes of each file."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from models.errors import InputError, Problem
from models.manifests import Source
from models.manifests.limits import read_limits
from podstow.cli.exits import BAD_INPUT, Failure

SUFFIXES = (".yaml", ".yml", ".json", ".csv")
CHUNK_BYTES = 2**20
# Such a folder holds templates and patches, which are not what the cluster would get.
_RENDERERS = {
    "Chart.yaml": "helm template",
    **dict.fromkeys(("kustomization.yaml", "kustomization.yml", "Kustomization"), "kubectl kustomize"),
}
_SHIPPED = Path(__file__).parent.parent / "catalogs"


def read_sources(files: list[str] | None, catalogs: list[str] | None) -> list[Source]:
    """Each file once, however often it is named, with the catalogs first."""
    named = [(name, True) for name in catalogs or ()] + [(name, False) for name in files or ()]
    if not named:
        raise Failure("Name at least one FILE, a folder, or - for standard input.", BAD_INPUT)
    sources: dict[str, Source] = {}
    problems = []
    for name, catalog in named:
        try:
            for each in _expand(name, catalog):
                identity = each if each == "-" else os.path.realpath(each)
                if identity not in sources:
                    sources[identity] = _read(each, catalog)
        except OSError as error:
            problems.append(Problem(source=str(error.filename or name), message=error.strerror or str(error)))
    if problems:
        raise InputError(problems)
    return list(sources.values())


def read_file(name: str) -> Source:
    try:
        return _read(name, catalog=False)
    except OSError as error:
        raise InputError([Problem(name, message=error.strerror or str(error))]) from None


def _expand(name: str, catalog: bool) -> list[str]:
    if name == "-" or catalog or not name or not Path(name).is_dir():
        return [name]
    if found := list(_walk(Path(name))):
        return found
    raise OSError("this folder holds no .yaml, .yml, .json or .csv file")


def _walk(folder: Path) -> Iterator[str]:
    for marker, command in _RENDERERS.items():
        if (folder / marker).is_file():
            cure = f"{command} {shlex.quote(str(folder))} | podstow plan -"
            raise OSError(0, f"this folder has a {marker}, so render it first: {cure}", str(folder))
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if not path.is_symlink():
                yield from _walk(path)
        elif path.suffix.lower() in SUFFIXES:
            yield str(path)


def _read(name: str, catalog: bool) -> Source:
    if name == "-":
        return Source("standard input", _contents(sys.stdin.buffer), catalog=catalog)
    with (_catalog_path(name) if catalog else Path(name)).open("rb") as file:
        return Source(name, _contents(file), catalog=catalog)


def _catalog_path(name: str) -> Path:
    """A file of that name goes before a shipped catalog, such as aws:us-east-1."""
    if Path(name).exists() or not re.fullmatch(r"[a-zA-Z]{2,}:[\w-]*|(?i:aws)", name):
        return Path(name)
    shipped = {f"{path.parent.name}:{path.stem}": path for path in sorted(_SHIPPED.glob("*/*.csv"))}
    if name.lower() not in shipped:
        raise OSError(
            f"is neither a file nor a shipped catalog ({', '.join(shipped)}); "
            "`podstow catalog aws` makes one for any AWS region"
        )
    return shipped[name.lower()]


def _contents(file: BinaryIO) -> bytes:
    """Stops just past the size limit, so that the manifest reader gets to refuse an endless stream."""
    contents, most_bytes = io.BytesIO(), read_limits().size_bytes
    while contents.tell() <= most_bytes and (chunk := file.read(CHUNK_BYTES)):
        contents.write(chunk)
    return contents.getvalue()
