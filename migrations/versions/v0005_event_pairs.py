"""Index the pairs of filters on events. The batches from before stay without it."""

import sqlalchemy as sa
from alembic import op

from migrations.versions.v0001_ledger import required

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "event_pairs",
        required("pair", sa.BigInteger),
        required("revision", sa.BigInteger),
        required("epoch", sa.Integer),
        required("cluster_id", sa.Integer),
        sa.PrimaryKeyConstraint("pair", "epoch"),
        sqlite_with_rowid=False,
    )
