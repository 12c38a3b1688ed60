"""`make docs` writes the lists of commands, settings and routes from the code into the manual."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from fastapi import FastAPI
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from api.app import ROUTES
from models.manifests.limits import DEFAULT_LIMITS, VARIABLES
from podstow.cli import app
from podstow.client.client import DEFAULT_URL
from worker.settings import Settings

FOLDER = Path(__file__).parent
_SECTION = re.compile(r"(<!-- make docs: (\w+) -->\n).*?(<!-- end -->)", re.S)
_SHARED_BY = 3  # an option of this many commands is described once


def _leaves(group: TyperGroup, path: str) -> Iterator[tuple[str, TyperCommand]]:
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from _leaves(command, f"{path} {name}")
        elif isinstance(command, TyperCommand):
            yield f"{path} {name}", command


def _first_paragraph(text: str | None) -> str:
    return " ".join((text or "").split("\n\n")[0].split())


def _option(option: TyperOption) -> str:
    kind: object = option.type_descriptor.annotation
    choices = "|".join(get_args(kind)) if get_origin(kind) is Literal else ""
    value = "" if option.is_flag else f" {option.metavar or choices or str(option.name).upper()}"
    default = "" if option.is_flag or option.default is None else f" Default: `{option.default}`."
    return f"- `{'/'.join([*option.opts, *option.secondary_opts])}{value}`: {option.help}{default}"


def commands() -> Iterator[str]:
    root = typer.main.get_command(app)
    assert isinstance(root, TyperGroup)
    leaves = dict(_leaves(root, "podstow"))
    options = {
        path: {each.opts[0]: _option(each) for each in command.params if isinstance(each, TyperOption)}
        for path, command in leaves.items()
    }
    uses = Counter(line for lines in options.values() for line in lines.values())
    shared = [line for line, count in uses.items() if count >= _SHARED_BY]
    yield from ("Several commands share these options:", "", *shared)
    for path, command in leaves.items():
        arguments = [str(each.metavar) for each in command.params if isinstance(each, TyperArgument)]
        flags = [f"[{flag}]" for flag, line in options[path].items() if line in shared]
        yield from ("", f"**`{' '.join([path, *arguments, *flags])}`** {_first_paragraph(command.help)}")
        if own := [line for line in options[path].values() if line not in shared]:
            yield from ("", *own)


def settings() -> Iterator[str]:
    yield f"- `PODSTOW_URL`: The service that clients and the bridge call. Default: `{DEFAULT_URL}`."
    yield "- `PODSTOW_TOKEN`: The bearer token that they send."
    for name, field in Settings.model_fields.items():
        default = "" if field.default is None else f" Default: `{field.default}`."
        yield f"- `PODSTOW_{name.upper()}`: {field.description or ''}{default}"


def limits() -> Iterator[str]:
    yield from ("| Variable | Default | Maximum | Counts |", "|---|---|---|---|")
    for variable, (field, unit, highest, counts) in VARIABLES.items():
        yield f"| `{variable}` | {getattr(DEFAULT_LIMITS, field) // unit:,} | {highest:,} | {counts} |"


def routes() -> Iterator[str]:
    api = FastAPI()
    for module in ROUTES:
        api.include_router(module.router)
    for path, methods in api.openapi()["paths"].items():
        for method, operation in methods.items():
            yield f"- `{method.upper()} {path}`: {_first_paragraph(operation['description'])}"


_LISTS = {each.__name__: each for each in (commands, settings, limits, routes)}


def refreshed(page: str) -> str:
    """The page with each of its marked sections written again."""
    return _SECTION.sub(lambda found: "\n".join([found[1], *_LISTS[found[2]](), "", found[3]]), page)


if __name__ == "__main__":
    for file in FOLDER.glob("*.md"):
        file.write_text(refreshed(file.read_text()))
