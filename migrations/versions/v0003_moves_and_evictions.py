"""Give moves and evictions state tables of their own. No earlier release stored either."""

import sqlalchemy as sa
from alembic import op

from migrations.versions.v0001_ledger import MOMENT, NAME, partial_index, required, state_table

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    state_table(
        "moves",
        ("name",),
        required("reason", sa.Text),
        required("phase", sa.Text),
        required("pods", sa.Integer),
        required("saving", sa.Double),
        required("started_at", MOMENT),
        sa.Column("ended_at", MOMENT),
        sa.Column("cause", sa.Text),
        required("old", sa.JSON),
        required("new", sa.JSON),
        required("rest", sa.JSON),
    )
    op.create_index("moves_by_time", "moves", ["cluster_id", "started_at", "name"])
    state_table(
        "evictions",
        ("name",),
        required("reason", sa.Text),
        required("phase", sa.Text),
        required("move", NAME),
        required("node", NAME),
        required("target", NAME),
        sa.Column("controller", NAME),
        sa.Column("successor", NAME),
        sa.Column("asked_at", MOMENT),
        sa.Column("ended_at", MOMENT),
        required("rest", sa.JSON),
    )
    partial_index("evictions_by_time", "evictions", "asked_at", "name", where="asked_at IS NOT NULL")
    partial_index(
        "evictions_by_successor", "evictions", "successor", "from_revision", where="successor IS NOT NULL"
    )
    op.create_index("evictions_by_move", "evictions", ["cluster_id", "move"])
