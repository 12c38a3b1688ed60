"""The configuration that a past decision was made under."""

from sqlalchemy import Connection, select

from ledger.store.configurations import read_configuration
from models.manifests.documents import Source, documents
from models.manifests.limits import Limits
from models.manifests.shapes import Invalid
from models.tables import batches
from scheduler.config import Config
from tasks.config.file import build_config
from tasks.config.secrets import ARGS_DIGEST, content_digest, plugin_configs


class ConfigLost(Exception):
    """A recorded configuration cannot be made again here. The message says why."""


def batch_config(connection: Connection, cluster_id: int, revision: int, present: Config) -> Config:
    """A batch's Config, whose extenders answer from its record. Raises ConfigLost and LookupError."""
    query = select(batches.c.configuration, batches.c.extender_replies).where(
        batches.c.cluster_id == cluster_id, batches.c.revision == revision
    )
    if (row := connection.execute(query).first()) is None:
        raise LookupError(f"batch {revision} is not stored")
    return recorded_config(connection, row.configuration, present).replaying(row.extender_replies)


def recorded_config(connection: Connection, digest: str | None, present: Config) -> Config:
    """It asks no extender. `present` gives the args of installed plugins. Raises ConfigLost."""
    if digest is None:
        return Config().replaying(None)
    text = read_configuration(connection, digest)
    if text is None:
        raise ConfigLost(f"configuration {digest} is not stored")
    if content_digest(text) != digest:
        raise ConfigLost(f"configuration {digest} does not match its digest")
    if present.recorded and present.recorded.digest == digest:
        return present.replaying(None)
    [document] = documents(Source("configuration.json", text.encode()), Limits())
    for plugin in plugin_configs(document):
        if args := plugin.pop(ARGS_DIGEST, None):
            if args not in present.plugin_args:
                raise ConfigLost(
                    f"plugin {plugin['name']} had other args, which may be secret and so are not recorded; "
                    "set PODSTOW_CONFIG to a file that has them"
                )
            plugin["args"] = present.plugin_args[args]
    try:
        return build_config(document).replaying(None)
    except Invalid as error:
        causes = "; ".join(" ".join(fault).strip() for fault in error.faults)
        raise ConfigLost(f"configuration {digest} cannot be used here: {causes}") from None
