-- Questions to the ledger, for PostgreSQL and SQLite. docs/sql.md describes the tables.

-- How full is each node?
SELECT n.name, count(p.pod) AS pods, round(100.0 * coalesce(sum(p.cpu), 0) / nullif(n.cpu, 0)) AS cpu_percent
FROM nodes n
JOIN clusters c ON c.id = n.cluster_id
LEFT JOIN placements p ON p.cluster_id = n.cluster_id AND p.node = n.name AND p.until_revision IS NULL
WHERE c.name = 'default' AND n.until_revision IS NULL
GROUP BY n.name, n.cpu ORDER BY n.name;

-- What does each namespace hold?
SELECT namespace, count(*) AS pods, sum(cpu) AS millicores, sum(memory) / 1048576 AS mebibytes
FROM placements
WHERE cluster = 'default' AND until_revision IS NULL
GROUP BY namespace ORDER BY millicores DESC;

-- Where was each pod at a given time?
-- On PostgreSQL, run SET TIME ZONE 'UTC' first.
WITH moment AS (
    SELECT b.cluster_id, max(b.revision) AS revision
    FROM batches b JOIN clusters c ON c.id = b.cluster_id
    WHERE c.name = 'default' AND b.time < '2026-01-01 00:00:02'
    GROUP BY b.cluster_id
)
SELECT p.pod, p.node
FROM placements p JOIN moment m ON m.cluster_id = p.cluster_id
WHERE p.from_revision <= m.revision AND (p.until_revision IS NULL OR p.until_revision > m.revision)
ORDER BY p.pod;

-- Where has one pod been?
SELECT p.node, min(b.time) AS since
FROM placements p JOIN batches b ON b.cluster_id = p.cluster_id AND b.revision = p.from_revision
WHERE p.cluster = 'default' AND p.pod = 'shop/web'
GROUP BY p.node ORDER BY since;

-- Why do pods wait?
SELECT p.message, count(*) AS pods
FROM pods p JOIN clusters c ON c.id = p.cluster_id
WHERE c.name = 'default' AND p.until_revision IS NULL AND p.node IS NULL AND p.phase IS NULL
GROUP BY p.message ORDER BY count(*) DESC;

-- What do the bought nodes cost an hour?
SELECT n.node_pool, n.instance_type, count(*) AS nodes, sum(n.price) AS hourly
FROM nodes n JOIN clusters c ON c.id = n.cluster_id
WHERE c.name = 'default' AND n.until_revision IS NULL AND n.price IS NOT NULL
GROUP BY n.node_pool, n.instance_type ORDER BY hourly DESC;

-- Whose pods was each node bought for?
-- These are the pods that were on it in the revision that planned it.
WITH bought AS (
    SELECT n.cluster_id, n.name, min(n.from_revision) AS revision
    FROM nodes n JOIN clusters c ON c.id = n.cluster_id
    WHERE c.name = 'default' AND n.packing IS NOT NULL
    GROUP BY n.cluster_id, n.name
)
SELECT b.name AS node, r.submitter, count(*) AS pods
FROM bought b
JOIN pods p ON p.cluster_id = b.cluster_id AND p.node = b.name AND p.from_revision = b.revision
LEFT JOIN requests r ON r.id = p.request
GROUP BY b.name, r.submitter ORDER BY b.name, r.submitter;

-- Which sandboxes have held a pod?
SELECT a.sandbox, given.time AS given, returned.time AS returned
FROM allocations a
JOIN clusters c ON c.id = a.cluster_id
JOIN batches given ON given.cluster_id = a.cluster_id AND given.revision = a.from_revision
LEFT JOIN batches returned ON returned.cluster_id = a.cluster_id AND returned.revision = a.until_revision
WHERE c.name = 'default' AND a.pod = 'agents/warm-1'
ORDER BY a.from_revision;

-- Who sends requests, and how many fail?
SELECT r.submitter, count(*) AS requests, count(*) FILTER (WHERE r.status = 'failed') AS failed
FROM requests r JOIN clusters c ON c.id = r.cluster_id
WHERE c.name = 'default'
GROUP BY r.submitter ORDER BY count(*) DESC;

-- What did the latest batch do?
SELECT type, name
FROM events
WHERE (cluster_id, revision) = (SELECT id, revision FROM clusters WHERE name = 'default')
ORDER BY position;
