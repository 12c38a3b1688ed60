"""What a release makes public and what it stores, a fact a line. A later release may only add lines.

Run as a script by a release's own Python, from the root of its checkout, it prints that release's lines.
"""

import inspect
import re
import typing
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import msgspec
import typer

MODULES = (
    "podstow",
    "podstow.plugins",
    "podstow.client",
    *(f"podstow.client.{name}" for name in ("client", "errors", "events", "filters", "sandbox")),
    *(f"podstow.client.{name}" for name in ("replies", "explanations", "spend")),
)
ENGINE = ("decide", "propose", "simulate")
# A program is handed these, and never makes one.
NOT_CONSTRUCTED = ("Sandbox", "EventStream", "Nodes", "Pod")
SOURCES = ("api", "bridge", "models", "podstow", "scheduler", "tasks", "worker")


def call(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [
        each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name
    ]
    yield f"{name}() requires {required}"
    for position, each in enumerate(parameters):
        yield f"{name}() takes {each.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}() takes {each.name} at {position}"


def members(name, value):
    yield name
    if inspect.isfunction(value):
        yield from call(name, value)
    elif hasattr(value, "__required_keys__"):
        yield from (f"{name}[{key!r}]" for key in value.__annotations__)
    elif inspect.isclass(value):
        yield from (
            f"{name} is a {base.__name__}" for base in value.__mro__[1:] if issubclass(base, Exception)
        )
        for attribute, member in inspect.getmembers(value):
            made = attribute == "__init__" and name.rpartition(".")[2] not in NOT_CONSTRUCTED
            if not attribute.startswith("_") and not hasattr(Exception, attribute):
                yield f"{name}.{attribute}"
            if inspect.isfunction(member) and (made or not attribute.startswith("_")):
                yield from call(f"{name}.{attribute}", member)


def python_names(*, imported_too):
    """A name that a module defined may be imported there later."""
    for module in map(import_module, MODULES):
        exported = getattr(module, "__all__", ())
        for name in {*exported, *vars(module)}:
            value = getattr(module, name)
            is_own = re.search(rf"^(class {name}\b|def {name}\b|{name} =)", inspect.getsource(module), re.M)
            if not name.startswith("_") and (
                imported_too or name in exported or (is_own and not name.isupper())
            ):
                # What `podstow` exports is spelt out once.
                is_repeat = module.__name__ != "podstow" and value is getattr(
                    import_module("podstow"), name, None
                )
                yield from members(f"{module.__name__}.{name}", None if is_repeat else value)
    for name in ENGINE:
        yield from members(f"scheduler.engine.{name}", getattr(import_module("scheduler.engine"), name))


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return typing.get_args(annotation)
    return [choice for each in typing.get_args(annotation) for choice in choices(each)]


def commands(name, command):
    yield f"{name} requires {[each.name for each in command.params if each.required]}"
    for each in command.params:
        for spelling in (*each.opts, *each.secondary_opts):
            yield f"{name} {spelling}"
            yield from (f"{name} {spelling} {choice}" for choice in choices(each.type_descriptor.annotation))
    for word, below in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", below)


def routes_and_tasks():
    from api.app import create_app
    from api.context import Context
    from tasks.registry import register
    from worker.app import CONSUMED, make_app

    paths = create_app(Context(SimpleNamespace(database=None))).openapi()["paths"]
    app = make_app("memory://surface")
    register(app, None)
    tasks = {name: task for name, task in app.tasks.items() if name.startswith("podstow")}
    yield from (f"queue {name}" for names in CONSUMED.values() for name in names)
    for path, methods in paths.items():
        for method, route in methods.items():
            name, parameters = f"{method.upper()} {path}", route.get("parameters", ())
            yield f"{name} requires {sorted(each['name'] for each in parameters if each['required'])}"
            yield from (f"{name} {each['in']} {each['name']}" for each in parameters)
    for name, task in tasks.items():
        yield from call(f"task {name}", task.run)


def settings_and_labels():
    from worker.settings import Settings

    yield from (f"setting PODSTOW_{name.upper()}" for name in Settings.model_fields)
    for file in (file for package in SOURCES for file in Path(package).rglob("*.py")):
        text = file.read_text()
        yield from (f"setting {name}" for name in re.findall(r'"(PODSTOW_[A-Z_]*[A-Z])"', text))
        yield from (f"label {name}" for name in re.findall(r'"(podstow\.io/[a-z0-9-]+)"', text))


def stored_fields():
    """JSON leaves defaults out, so they are part of the format, as is the order behind a spec's digest."""
    from models import batches, specs

    seen, ahead = set(), [batches.Changes, batches.Proposal, batches.Event, batches.Counters]
    while ahead:
        kind = ahead.pop()
        ahead += typing.get_args(kind)
        if inspect.isclass(kind) and issubclass(kind, msgspec.Struct) and kind not in seen:
            seen.add(kind)
            for position, field in enumerate(msgspec.structs.fields(kind)):
                ahead.append(field.type)
                default = (
                    field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                )
                name = f"stored {kind.__name__}.{field.encode_name}"
                yield name + ("" if field.required else f" = {msgspec.json.encode(default).decode()}")
                if kind.__module__ == specs.__name__:
                    yield f"{name} at {position}"


def surface(*, imported_too):
    from podstow.cli import app

    return {
        *python_names(imported_too=imported_too),
        *commands("$ podstow", typer.main.get_command(app)),
        *routes_and_tasks(),
        *settings_and_labels(),
        *stored_fields(),
    }


if __name__ == "__main__":
    print(*sorted(surface(imported_too=False)), sep="\n")
