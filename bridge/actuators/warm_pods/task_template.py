"""From a BatchSandbox's taskTemplate and shardTaskPatches to the process that one replica runs."""

from typing import Annotated, Any, Literal

import msgspec

from bridge.kube.kinds import Object

_Command = Annotated[list[str], msgspec.Meta(min_length=1)]
_ExecMode = Literal["", "Local", "Remote"]


class InvalidTask(Exception):
    pass


class _Strict(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """The API server checks nothing in a task, and the executor drops what it does not know."""


class _Variable(_Strict):
    """It has no valueFrom, which the executor would turn into an empty value."""

    name: str
    value: str | None = None


class _Exec(_Strict):
    command: _Command


class _Hook(_Strict):
    exec: _Exec
    exec_mode: _ExecMode | None = None
    timeout_seconds: int | None = None


class _Lifecycle(_Strict):
    pre_start: _Hook | None = None
    post_stop: _Hook | None = None


class _Process(_Strict):
    command: _Command
    args: list[str] | None = None
    env: list[_Variable] | None = None
    working_dir: str | None = None
    exec_mode: _ExecMode | None = None
    lifecycle: _Lifecycle | None = None


class _Spec(_Strict):
    process: _Process
    timeout_seconds: int | None = None


class _Template(_Strict):
    spec: _Spec
    metadata: Any = None


def process_of(spec: Object, index: int) -> Object:
    """In the executor's form. Raises InvalidTask."""
    source, template = "spec.taskTemplate", spec.get("taskTemplate")
    patches = spec.get("shardTaskPatches") or []
    if not isinstance(patches, list):
        raise InvalidTask("spec.shardTaskPatches must be a list")
    if index < len(patches) and patches[index] is not None:
        source, template = f"{source} with shardTaskPatches[{index}]", _merged(template, patches[index])
    try:
        task = msgspec.convert(template, _Template).spec
    except msgspec.ValidationError as error:
        raise InvalidTask(f"{source} cannot be run: {error}") from None
    process: Object = msgspec.to_builtins(task.process)
    return process if task.timeout_seconds is None else process | {"timeoutSeconds": task.timeout_seconds}


def _merged(base: Any, patch: Any, field: str = "") -> Any:
    """A strategic merge patch, in which only `env` has a merge key. Other directives are left to fail."""
    if isinstance(base, dict) and isinstance(patch, dict):
        merged = base | {key: _merged(base.get(key), value, key) for key, value in patch.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if field == "env" and _are_named(base) and _are_named(patch):
        variables = {each["name"]: each for each in base}
        variables |= {each["name"]: _merged(variables.get(each["name"]), each) for each in patch}
        return [each for each in variables.values() if each.get("$patch") != "delete"]
    return patch


def _are_named(items: object) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in items
    )
