"""The view `costs`, which applies the rules of ledger/audit/cost in SQL. A test holds the two together."""

from alembic import op

revision = "0006"
down_revision = "0005"

TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"
CAPACITY = "karpenter.sh/capacity-type"
SPOT_LABELS = {
    "eks.amazonaws.com/capacityType": "SPOT",
    "cloud.google.com/gke-spot": "true",
    "cloud.google.com/gke-preemptible": "true",
    "kubernetes.azure.com/scalesetpriority": "spot",
}
# A node is cut into slices of revisions, from `first` to before `past`, in which nothing about it changed.
SLICE = "cluster_id, node, first"
OF_NODE = "cluster, node, node_pool, instance_type, zone, capacity_type, estimated"
OF_PAYER = "kind, namespace, workload, pod, sandbox, submitter, labels"


class Sql:
    """What the two databases spell differently. Times are seconds since 1970."""

    def __init__(self, sqlite: bool) -> None:
        self.sqlite = sqlite
        self.least, self.greatest = ("min", "max") if sqlite else ("least", "greatest")
        self.entries = "json_each" if sqlite else "json_each_text"
        self.objects = "json_each" if sqlite else "json_array_elements"
        self.texts = "json_each" if sqlite else "json_array_elements_text"
        self.now = "(julianday('now') - 2440587.5) * 86400" if sqlite else self.seconds("now()")
        self.day_number = "CAST(starts / 86400 AS integer)" if sqlite else "floor(starts / 86400)"
        self.day = (
            "date(CAST(starts AS integer), 'unixepoch')"
            if sqlite
            else ("DATE '1970-01-01' + CAST(floor(starts / 86400) AS integer)")
        )

    def seconds(self, time: str) -> str:
        if self.sqlite:
            return f"strftime('%s', substr({time}, 1, 19)) + CAST(substr({time}, 20) AS real)"
        return real(f"extract(epoch FROM {time})")

    def part(self, document: str, key: str) -> str:
        return f"json_extract({document}, '$.{key}')" if self.sqlite else f"({document} -> '{key}')"

    def at(self, document: str, key: str) -> str:
        """The key is an expression."""
        return (
            f"json_extract({document}, '$.\"' || {key} || '\"')" if self.sqlite else f"({document} ->> {key})"
        )

    def text(self, document: str, key: str) -> str:
        return self.at(document, f"'{key}'")

    def number(self, document: str, key: str) -> str:
        return real(self.text(document, key))

    def merged(self, labels: str, over: str) -> str:
        if self.sqlite:
            return f"json_patch({labels}, coalesce({over}, '{{}}'))"
        return f"CAST({labels} AS jsonb) || CAST(coalesce({over}, '{{}}') AS jsonb)"


def real(value: str) -> str:
    return f"CAST({value} AS double precision)"


def held(row: str) -> str:
    """The row held in the slice `s`."""
    return (
        f"{row}.cluster_id = s.cluster_id AND {row}.from_revision <= s.first "
        f"AND ({row}.until_revision IS NULL OR {row}.until_revision > s.first)"
    )


def spells(sql: Sql) -> str:
    """The rows of running pods, cut where they changed hands. `claimed_at` finds the latest holding.

    A join on ranges would try every holding of a pod against every row of it, so they are sorted together.
    """
    return f"""
    holdings AS MATERIALIZED (
        SELECT b.cluster_id, member.value AS pod, b.name AS sandbox, b.from_revision, b.until_revision,
               {sql.text("b.rest", "owner")} AS owner, {sql.part("b.rest", "labels")} AS labels
        FROM sandboxes b, {sql.texts}({sql.part("b.rest", "pods")}) member
    ), turns AS (
        SELECT cluster_id, name, from_revision AS revision, from_revision AS written_at, NULL AS claimed_at
        FROM pods
        UNION ALL
        SELECT cluster_id, pod, from_revision, NULL, from_revision FROM holdings
        UNION ALL
        SELECT cluster_id, pod, until_revision, NULL, NULL FROM holdings WHERE until_revision IS NOT NULL
    ), latest AS MATERIALIZED (
        SELECT cluster_id, name, revision, lead(revision) OVER of_pod AS past,
               max(max(written_at)) OVER of_pod AS written_at, max(max(claimed_at)) OVER of_pod AS claimed_at
        FROM turns GROUP BY cluster_id, name, revision
        WINDOW of_pod AS (PARTITION BY cluster_id, name ORDER BY revision)
    ), spells AS MATERIALIZED (
        SELECT p.cluster_id, p.node, p.name, p.spec, p.request, t.claimed_at, t.revision AS from_revision,
               coalesce({sql.least}(t.past, p.until_revision), t.past, p.until_revision) AS until_revision
        FROM latest t
        JOIN pods p ON p.cluster_id = t.cluster_id AND p.name = t.name AND p.from_revision = t.written_at
        WHERE p.node IS NOT NULL AND p.phase IS NULL
          AND (p.until_revision IS NULL OR p.until_revision > t.revision)
    )"""


def slices(sql: Sql) -> str:
    def label(*keys: str) -> str:
        return ", ".join(sql.text("n.labels", key) for key in keys)

    spot = " OR ".join(f"{label(key)} = '{value}'" for key, value in SPOT_LABELS.items())
    purchase = sql.part("n.rest", "purchase")
    on_node = "p.cluster_id = n.cluster_id AND p.node = n.node"
    return f"""
    lives AS (
        SELECT n.cluster_id, c.name AS cluster, n.name AS node, n.price AS paid, n.price IS NULL AS estimated,
               {sql.greatest}(n.from_revision, c.oldest_revision) AS born,
               coalesce(n.until_revision, c.revision + 1) AS gone,
               n.allocatable, n.labels AS node_labels, {sql.part(purchase, "daemon_requests")} AS kept,
               coalesce(n.node_pool, {label("karpenter.sh/nodepool")}) AS node_pool,
               coalesce(n.instance_type, {label(TYPE, "beta.kubernetes.io/instance-type")}) AS instance_type,
               coalesce({label(ZONE, "failure-domain.beta.kubernetes.io/zone")}) AS zone,
               coalesce({label(CAPACITY)}, CASE WHEN {spot} THEN 'spot' ELSE 'on-demand' END) AS capacity_type
        FROM nodes n JOIN clusters c ON c.id = n.cluster_id
        WHERE coalesce(n.until_revision, c.revision + 1) > c.oldest_revision
          AND ({sql.text(purchase, "deadline")} IS NULL OR {sql.text(purchase, "arrived")} IS NOT NULL)
    ), changes AS (
        SELECT cluster_id, node, from_revision, until_revision FROM spells
        UNION
        SELECT n.cluster_id, n.node, o.from_revision, o.until_revision
        FROM lives n JOIN objects o ON o.cluster_id = n.cluster_id
        WHERE n.estimated AND o.kind IN ('Cluster', 'NodeOverlay', 'InstanceType')
          AND (o.kind <> 'InstanceType' OR o.name = n.instance_type)
    ), cuts AS (
        SELECT cluster_id, node, born, born AS first FROM lives
        UNION
        SELECT n.cluster_id, n.node, n.born, p.from_revision FROM lives n JOIN changes p ON {on_node}
        WHERE p.from_revision > n.born AND p.from_revision < n.gone
        UNION
        SELECT n.cluster_id, n.node, n.born, p.until_revision FROM lives n JOIN changes p ON {on_node}
        WHERE p.until_revision > n.born AND p.until_revision < n.gone
    ), slices AS (
        SELECT n.*, c.first,
               lead(c.first, 1, n.gone) OVER (PARTITION BY c.cluster_id, c.node, c.born ORDER BY first)
               AS past
        FROM cuts c JOIN lives n ON n.cluster_id = c.cluster_id AND n.node = c.node AND n.born = c.born
    )"""


def admits(sql: Sql) -> str:
    """The slice's node meets the requirement `r` of an overlay."""
    key, values = sql.text("r.value", "key"), sql.part("r.value", "values")
    value = f"""coalesce(
        CASE {key} WHEN '{TYPE}' THEN s.instance_type WHEN '{ZONE}' THEN s.zone
                   WHEN '{CAPACITY}' THEN s.capacity_type END,
        {sql.at("s.node_labels", key)}, {sql.at("s.type_labels", key)},
        CASE {key} WHEN 'kubernetes.io/os' THEN 'linux' END
    )"""

    def some(condition: str) -> str:
        return f"EXISTS (SELECT 1 FROM {sql.texts}({values}) v WHERE {condition})"

    number = f"CASE WHEN ltrim({value}, '0123456789') = '' THEN CAST(nullif({value}, '') AS numeric) END"
    bounds = {"Gt": ">", "Gte": ">=", "Lt": "<", "Lte": "<="}
    cases = {
        "In": some(f"v.value = {value}"),
        "NotIn": f"NOT {some(f'v.value = {value}')}",
        "Exists": f"{value} IS NOT NULL",
        "DoesNotExist": f"{value} IS NULL",
        **{name: some(f"{number} {sign} CAST(v.value AS numeric)") for name, sign in bounds.items()},
    }
    whens = " ".join(f"WHEN '{name}' THEN {test}" for name, test in cases.items())
    return f"CASE {sql.text('r.value', 'operator')} {whens} END"


def prices(sql: Sql) -> str:
    def time(column: str) -> str:
        batch = f"b.cluster_id = s.cluster_id AND b.revision = s.{column}"
        return f"(SELECT {sql.seconds('b.time')} FROM batches b WHERE {batch})"

    price, zone = sql.number("f.value", "price"), sql.text("f.value", "zone")
    factor, amount = sql.number("o.rest", "factor"), sql.number("o.rest", "amount")
    return f"""
    listed AS MATERIALIZED (
        SELECT s.*, {sql.part("o.rest", "labels")} AS type_labels, (
            SELECT coalesce(
                min(CASE WHEN coalesce({zone}, '') = coalesce(s.zone, '') THEN {price} END), min({price})
            )
            FROM {sql.objects}({sql.part("o.rest", "offerings")}) f
            WHERE coalesce({sql.text("f.value", "capacity_type")}, 'on-demand') = s.capacity_type
              AND coalesce({zone} = nullif(s.zone, ''), true)
        ) AS list_price
        FROM slices s
        LEFT JOIN objects o
          ON s.estimated AND o.kind = 'InstanceType' AND o.name = s.instance_type AND {held("o")}
    ), priced AS MATERIALIZED (
        SELECT s.*, row_number() OVER (ORDER BY s.cluster_id, s.node, s.first) AS place,
               {time("first")} AS starts, coalesce({time("past")}, {sql.now}) AS ends, coalesce(
            s.paid,
            coalesce((
                SELECT {sql.greatest}(0, s.list_price * {factor} + coalesce({amount}, 0)) FROM objects o
                WHERE o.kind = 'NodeOverlay' AND {held("o")} AND {factor} IS NOT NULL AND NOT EXISTS (
                    SELECT 1 FROM {sql.objects}({sql.part("o.rest", "requirements")}) r
                    WHERE NOT {admits(sql)}
                )
                ORDER BY coalesce({sql.number("o.rest", "weight")}, 0) DESC, o.name DESC LIMIT 1
            ), s.list_price) + coalesce((
                SELECT {sql.number("o.rest", "node_fee")} FROM objects o
                WHERE o.kind = 'Cluster' AND {held("o")}
            ), 0)
        ) AS price
        FROM listed s WHERE coalesce(s.paid, s.list_price) IS NOT NULL
    )"""


def stays() -> str:
    """Each spell with the `place` of each slice that it held in.

    A join on ranges would try every pod that a node ever held against every slice. So the ends of the
    spells are sorted in among the slices, and the slices between the two ends are counted off.
    """
    pod = "name, spec, request, claimed_at"
    return f"""
    marks AS (
        SELECT cluster_id, node, from_revision AS revision, 0 AS is_slice, from_revision, {pod} FROM spells
        UNION ALL
        SELECT cluster_id, node, coalesce(until_revision, {2**63 - 1}), 0, from_revision, {pod} FROM spells
        UNION ALL
        SELECT cluster_id, node, first, 1, NULL, NULL, NULL, NULL, NULL FROM priced
    ), counted AS (
        SELECT *, sum(is_slice) OVER (ORDER BY cluster_id, node, revision, is_slice) AS passed FROM marks
    ), stays AS (
        SELECT {pod}, min(passed) + 1 AS place, max(passed) AS last_place FROM counted WHERE is_slice = 0
        GROUP BY cluster_id, from_revision, {pod} HAVING min(passed) < max(passed)
        UNION ALL
        SELECT {pod}, place + 1, last_place FROM stays WHERE place < last_place
    )"""


def workload(sql: Sql, owner: str) -> str:
    def hashed(kind: str, key: str) -> str:
        end = f"('-' || {sql.text('d.labels', key)})"
        stem = f"(length({owner}) - length({end}))"
        return f"""WHEN substr({owner}, 1, 11) = 'ReplicaSet/' AND substr({owner}, {stem} + 1) = {end}
                   THEN '{kind}' || substr({owner}, 11, {stem} - 10)"""

    return f"""d.namespace || '/' || CASE
        {hashed("Deployment", "pod-template-hash")} {hashed("Rollout", "rollouts-pod-template-hash")}
        WHEN substr({owner}, 1, 4) = 'Job/' AND substr({owner}, length({owner}) - 8, 1) = '-'
             AND ltrim(substr({owner}, length({owner}) - 7), '0123456789') = ''
        THEN 'Cron' || substr({owner}, 1, length({owner}) - 9)
        ELSE {owner} END"""


def shares(sql: Sql) -> str:
    owner = sql.text("d.spec", "controller")
    carried = f"cluster_id, first, {OF_NODE}, starts, ends, price"
    of_slice = ", ".join(f"s.{name}" for name in f"{carried}, allocatable, kept".split(", "))
    by_resource = f"OVER (PARTITION BY {SLICE}, resource)"
    # PostgreSQL expects few slices, and would loop over them for each pod. It cannot do so for a full join.
    join = "LEFT JOIN" if sql.sqlite else "FULL JOIN"
    return f"""
    tenants AS MATERIALIZED (
        SELECT {of_slice}, p.name AS pod, p.spec, p.request, h.sandbox, h.owner, h.labels AS claimed
        FROM stays p {join} priced s ON s.place = p.place
        {join} holdings h ON h.pod = p.name AND h.from_revision = p.claimed_at AND {held("h")}
    ), payers AS (
        SELECT {of_slice},
               CASE WHEN substr({owner}, 1, 10) = 'DaemonSet/' THEN 'daemonsets' ELSE 'pods' END AS kind,
               d.namespace, {workload(sql, owner)} AS workload, s.pod, s.sandbox,
               coalesce('token:' || s.owner, (SELECT submitter FROM requests WHERE id = s.request))
               AS submitter,
               {sql.merged("d.labels", "s.claimed")} AS labels, d.requests
        FROM tenants s JOIN specs d ON d.digest = s.spec
        UNION ALL
        SELECT {of_slice}, k.kind, NULL, NULL, NULL, NULL, NULL, NULL, NULL
        FROM priced s, (SELECT 'daemonsets' AS kind UNION ALL SELECT 'idle') k
    ), asks AS (
        SELECT {carried}, {OF_PAYER}, r.key AS resource, {real("r.value")} AS room,
               coalesce({real(sql.at("kept", "r.key"))}, 0) AS kept,
               CASE WHEN pod IS NULL THEN 0 WHEN r.key = 'pods' THEN 1
                    ELSE coalesce({real(sql.at("requests", "r.key"))}, 0) END AS asked
        FROM payers LEFT JOIN {sql.entries}(allocatable) r ON {real("r.value")} > 0
    ), loads AS (
        SELECT *, sum(asked) {by_resource} AS requested, {sql.greatest}(
            0, kept - sum(CASE kind WHEN 'daemonsets' THEN asked ELSE 0 END) {by_resource}
        ) AS unreported
        FROM asks
    ), dominant AS (
        SELECT {carried}, {OF_PAYER},
               {sql.least}(1, coalesce(max((requested + unreported) / room), 0)) AS fullness,
               {sql.least}(1, coalesce(max(
                   CASE WHEN pod IS NULL AND kind = 'daemonsets' THEN unreported ELSE asked END / room
               ), 0)) AS share
        FROM loads GROUP BY {carried}, {OF_PAYER}
    ), charges AS (
        SELECT {OF_NODE}, {OF_PAYER}, starts, ends, price, CASE kind WHEN 'idle' THEN 1 - fullness
               ELSE fullness * share / nullif(sum(share) OVER (PARTITION BY {SLICE}), 0) END AS part
        FROM dominant
    )"""


def upgrade() -> None:
    sql = Sql(op.get_bind().dialect.name == "sqlite")
    midnight = f"({sql.day_number} + 1) * 86400"
    hours = f"({sql.least}(ends, {midnight}) - starts) / 3600"
    op.execute(
        f"""
        CREATE VIEW costs AS WITH RECURSIVE {spells(sql)}, {slices(sql)}, {prices(sql)}, {stays()},
        {shares(sql)}, daily AS (
            SELECT {OF_NODE}, {OF_PAYER}, starts, ends, price, part FROM charges
            WHERE part * price > 0 AND starts < ends
            UNION ALL
            SELECT {OF_NODE}, {OF_PAYER}, {midnight}, ends, price, part FROM daily WHERE {midnight} < ends
        )
        SELECT {sql.day} AS day, {OF_NODE}, {OF_PAYER},
               sum(part * {hours}) AS node_hours, sum(price * part * {hours}) AS cost
        FROM daily GROUP BY {sql.day}, {OF_NODE}, {OF_PAYER}
        """
    )
