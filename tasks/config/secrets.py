"""Takes what may be secret out of a configuration, so that the rest can be recorded."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import msgspec

from models.batches import RecordedConfig
from models.manifests.documents import encode_json
from models.specs import digest
from tasks.config.plugins import is_built_in

ARGS_DIGEST = "argsDigest"
_DECISIVE = ("apiVersion", "kind", "profiles", "extenders")


def without_secrets(document: dict[str, Any]) -> tuple[RecordedConfig, dict[str, dict[str, Any]]]:
    """For a valid document. Also gives the args of installed plugins that were taken out, by digest."""
    kept = {field: deepcopy(document[field]) for field in _DECISIVE if field in document}
    for extender in kept.get("extenders") or ():
        from tasks.config.extender_client import public_url  # httpx is slow to import

        extender["urlPrefix"] = public_url(extender["urlPrefix"].rstrip("/"))
        extender.pop("tlsConfig", None)
    withheld = {}
    for plugin in plugin_configs(kept):
        if plugin.get("args") and not is_built_in(plugin["name"]):
            args = plugin.pop("args")
            plugin[ARGS_DIGEST] = content_digest(encode_json(args))
            withheld[plugin[ARGS_DIGEST]] = args
    text = encode_json(kept).decode()
    return RecordedConfig(content_digest(text), text), withheld


def plugin_configs(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for profile in document.get("profiles") or ():
        yield from profile.get("pluginConfig") or ()


def content_digest(json: str | bytes) -> str:
    return digest(msgspec.json.decode(json))
