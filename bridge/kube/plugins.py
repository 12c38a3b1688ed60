"""A kubeconfig user's `exec` plugin or `auth-provider`. No error quotes their output, which is secret."""

import asyncio
import base64
import json
import os
import shlex
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import msgspec

_TIMEOUT_SECONDS = 30


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def exec_credential(
    plugin: Mapping[str, Any], folder: Path, cluster_info: Callable[[], dict[str, Any]]
) -> Issued:
    command, version = plugin.get("command"), plugin.get("apiVersion")
    if not (command and version):
        raise ValueError("the user's exec needs a command and an apiVersion")
    is_interactive = os.isatty(0) and plugin.get("interactiveMode") != "Never"
    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = cluster_info()
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    variables["KUBERNETES_EXEC_INFO"] = json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    )
    program = str(folder / command) if os.sep in command else command
    output = await _run([program, *map(str, plugin.get("args") or ())], variables, is_interactive)
    with suppress(msgspec.DecodeError):
        reply = msgspec.json.decode(output, type=_ExecCredential)
        issued = reply.status
        if reply.api_version == version and (
            issued.token or (issued.client_certificate_data and issued.client_key_data)
        ):
            return issued
    raise ValueError(f"the exec plugin {command} printed no {version} ExecCredential with a token or a key")


async def provider_token(provider: Mapping[str, Any]) -> str:
    name, config = provider.get("name"), provider.get("config") or {}
    if name == "oidc":
        # A refresh may spend the refresh token, and only kubectl writes the new one to the file.
        if (token := config.get("id-token")) and time.time() < _expiry(token):
            return str(token)
        raise ValueError(
            "the auth-provider oidc has no id-token that is still valid, and the bridge does not refresh "
            "one; run kubectl to refresh it, or use an exec plugin such as kubelogin"
        )
    if name == "gcp" and config.get("cmd-path"):
        output = await _run([config["cmd-path"], *shlex.split(config.get("cmd-args", ""))], {}, False)
        return str(json.loads(output)["credential"]["access_token"])
    if name == "gcp" and config.get("access-token"):
        return str(config["access-token"])
    raise ValueError(f"the auth-provider {name} is not supported in this form; use an exec plugin")


def _expiry(token: str) -> float:
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")).get("exp", "inf"))
    except (ValueError, IndexError):
        raise ValueError("the id-token of the auth-provider oidc is not a JWT") from None


async def _run(command: Sequence[str], variables: dict[str, str], is_interactive: bool) -> bytes:
    """One that needs no terminal gets a session of its own, so that its children can be ended with it."""
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=os.environ | variables,
            stdin=None if is_interactive else DEVNULL,
            stdout=PIPE,
            stderr=None if is_interactive else PIPE,
            start_new_session=not is_interactive,
        )
    except OSError as error:
        raise ValueError(f"the exec plugin {command[0]} cannot be run: {error.strerror}") from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS)
    except (TimeoutError, asyncio.CancelledError) as error:
        with suppress(ProcessLookupError):
            (os.kill if is_interactive else os.killpg)(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 1)
        if isinstance(error, TimeoutError):
            raise ValueError(f"the exec plugin {command[0]} gave no answer in {_TIMEOUT_SECONDS} s") from None
        raise
    if process.returncode:
        said = " ".join((errors or b"").decode(errors="replace").split())[-500:]
        raise ValueError(f"the exec plugin {command[0]} ended with status {process.returncode}. {said}")
    return output
