"""Stamp clusters and workers with a format, and keep each batch's profiles.

Every new column has a default, so a process of version 1 that is still running can go on writing.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for table in ("clusters", "heartbeats"):
        op.add_column(table, sa.Column("format", sa.Integer, nullable=False, server_default="1"))
    op.add_column("batches", sa.Column("profiles", NAME))
    op.create_table(
        "profiles",
        sa.Column("digest", NAME, primary_key=True),
        sa.Column("document", sa.JSON, nullable=False),
    )
