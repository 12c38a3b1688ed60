"""Each filtered list against the unfiltered one, narrowed in Python from the engine's own records."""

import random
from dataclasses import dataclass, replace
from datetime import timedelta

from ledger.audit import nodes, pods, sandboxes
from ledger.audit.filters import Filters
from ledger.audit.paging import Key, open_view
from models.labels import INSTANCE_TYPE
from models.selector_text import parse_selector
from scheduler.state.selectors import matches
from tests.api.churn import placed_in
from tests.api.manifests import catalog, pool, sandbox
from tests.builders import instance_type, node, pod, pod_spec
from tests.ledger.recorder import Recorder

READERS = {
    "placements": pods.list_placements,
    "pending": pods.list_pending,
    "allocations": pods.list_allocations,
    "sandboxes": sandboxes.list_sandboxes,
    "pools": sandboxes.list_pools,
    "nodes": nodes.list_nodes,
    "packings": nodes.list_packings,
}
# Each is the beginning of another, or sorts beside it.
NAMESPACES = ["a", "a-b", "a0"]
SUBMITTERS = ["token:a_b", "token:a-b", "queue"]
HOSTILE = ["%", "a_b", "_", "a%", "' OR ''='", '"', "\\", "é", ":x", "%(x)s"]
SELECTORS = [
    *("app=web", "app!=web", "app", "!app", "app in (web,db)", "app notin (db)", "app=", "app=7"),
    *("x.io/n>3", "x.io/n<10", "x.io/n=7", "x.io/n", "app,!x.io/n", "x.io/n>3,app!=db", "labels", "null"),
]
ON_SMALL = {INSTANCE_TYPE: "small"}
OF_A_TENANT = ("namespace", "pod", "pool", "sandbox", "request", "submitter")


class History(Recorder):
    """Keeps the records as of each revision."""

    def __init__(self, database, cluster):
        super().__init__(database, cluster)
        self.records, self.times, self.submitters, self.labels = {0: {}}, {}, {}, {}

    def record(self, plan):
        changed = {(event.kind, event.name): event.record for event in plan.events}
        after = self.records[plan.revision - 1] | changed
        self.records[plan.revision] = {key: record for key, record in after.items() if record}
        self.times[plan.revision] = self.time
        self.labels |= {digest: spec.labels for digest, spec in self.state.specs.items()}


def random_history(database, cluster, rng):
    def labels():
        choices = {
            "app": ["web", "db", "", "7"],
            "x.io/n": ["3", "007", "12", "ten", "9" * 19],
            "null": ["a"],
        }
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.6}

    def some_object():
        namespace, name = rng.choice(NAMESPACES), f"o{rng.randrange(6)}"
        return rng.choice(
            [
                pod(name, rng.choice(["100m", 1, 3, 64]), namespace=namespace, labels=labels()),
                pod(name, "100m", namespace=namespace, labels=labels()) | {"status": {"phase": "Succeeded"}},
                pod(f"big-{name}", rng.choice([3, 64]), namespace=namespace, labels=labels()),
                placed_in(namespace, sandbox(name, "warm", 2), labels()),
                placed_in(namespace, sandbox(f"any-{name}", "*", image="other"), labels()),
                node(name, 2, labels=labels() | rng.choice([{}, {INSTANCE_TYPE: "metal"}])),
            ]
        )

    history, living = History(database, cluster), {}
    setting = [
        catalog(),
        instance_type("small", 1, "1Gi", 0.1),
        node("first", 1, labels={INSTANCE_TYPE: "metal"}),
    ]
    setting += [placed_in(namespace, pool("warm", 5), labels()) for namespace in NAMESPACES]
    stuck = pool("stuck", 0, resources={"requests": {"cpu": "64"}})
    stuck["spec"]["capacitySpec"]["poolMax"] = 3
    setting += [placed_in("a", stuck), placed_in("a", sandbox("hopeful", "stuck"))]
    own_node = sandbox("own", "") | {"spec": {"template": {"spec": pod_spec(nodeSelector=ON_SMALL)}}}
    setting.append(placed_in("a", own_node))
    history.submitters[history.send(setting, submitter="queue")] = "queue"
    for _ in range(8):
        gone = [living.pop(key) for key in rng.sample(sorted(living), len(living) // 8)]
        drawn = [some_object() for _ in range(8)]
        new = {(o["kind"], o["metadata"].get("namespace", ""), o["metadata"]["name"]): o for o in drawn}
        living |= new
        submitter = rng.choice(SUBMITTERS)
        history.submitters[history.send(new.values(), gone, submitter)] = submitter
    # Whatever was drawn, one pool's pods come from another request and submitter than the rest.
    late = history.send([placed_in("a", pool("late", 1))], submitter=SUBMITTERS[0])
    history.submitters[late] = SUBMITTERS[0]
    return history


@dataclass
class Oracle:
    """The filters of docs/api.md. Each object has facts, which a filter must be among."""

    history: History
    revision: int
    filters: Filters

    def all(self, kind):
        return [record for (of, _), record in self.history.records[self.revision].items() if of == kind]

    def get(self, kind, name):
        return self.history.records[self.revision].get((kind, name))

    def fits(self, facts, *names):
        for name in names or facts:
            wanted = getattr(self.filters, name)
            if wanted and not (matches(wanted, facts[name]) if name == "selector" else wanted in facts[name]):
                return False
        return True

    def any_fits(self, members, *names):
        asked = any(getattr(self.filters, name) for name in names)
        return not asked or any(self.fits(self.of_pod(each), *names) for each in members if not each.phase)

    def own(self, record):
        request = getattr(record, "request", None)
        submitter = self.history.submitters.get(request)
        return {"namespace": [record.name.split("/")[0]], "request": [request], "submitter": [submitter]}

    def of_host(self, name):
        host = self.get("Node", name)
        if host is None:
            return {"node": [name], "instance_type": [], "selector": {}}
        kind = host.purchase.instance_type if host.purchase else host.labels.get(INSTANCE_TYPE)
        return {"node": [name], "instance_type": [kind], "selector": host.labels}

    def of_pod(self, record):
        holders = [box.name for box in self.all("BatchSandbox") if record.name in box.pods]
        holders += [record.cause.sandbox] if record.cause and not record.node else []
        facts = {"pod": [record.name], "pool": [record.pool], "sandbox": holders}
        return (
            self.own(record)
            | self.of_host(record.node)
            | facts
            | {"selector": self.history.labels[record.spec]}
        )

    def keeps_pod(self, name):
        return self.fits(self.of_pod(self.get("Pod", name)))

    def keeps_sandbox(self, name):
        box = self.get("BatchSandbox", name)
        facts = self.own(box) | {"sandbox": [name], "pool": [box.pool], "selector": box.labels}
        held = [self.get("Pod", each) for each in box.pods]
        return self.fits(facts) and self.any_fits(held, "pod", "node", "instance_type")

    def keeps_pool(self, name):
        served = [box.name for box in self.all("BatchSandbox") if box.pool == name]
        facts = {"namespace": [name.split("/")[0]], "pool": [name], "sandbox": served}
        members = [each for each in self.all("Pod") if each.pool == name]
        return self.fits(facts | {"selector": self.get("Pool", name).labels}) and self.any_fits(
            members, "pod", "node", "instance_type", "request", "submitter"
        )

    def keeps_node(self, name):
        tenants = [each for each in self.all("Pod") if each.node == name]
        return self.fits(self.of_host(name)) and self.any_fits(tenants, *OF_A_TENANT)

    def keeps(self, listing, item):
        time, since, until = self.history.times[item["revision"]], self.filters.since, self.filters.until
        if (since and time < since) or (until and time >= until):
            return False
        match listing, item.get("kind"):
            case ("placements", _) | ("pending", "Pod"):
                return self.keeps_pod(item.get("pod") or item["name"])
            case "pools", _:
                return self.keeps_pool(item["name"])
            case "nodes", _:
                return self.keeps_node(item["name"])
            case "packings", _:
                return any(self.keeps_node(each["name"]) for each in item["nodes"])
        return self.keeps_sandbox(item.get("sandbox") or item["name"])


def candidates(history, revision):
    def names(kind):
        return sorted(name for of, name in history.records[revision] if of == kind)

    times = [time + timedelta(microseconds=shift) for time in history.times.values() for shift in (0, 1)]
    return {
        "namespace": NAMESPACES,
        "selector": [parse_selector(text) for text in (*SELECTORS, f"{INSTANCE_TYPE}=small")],
        "pod": names("Pod"),
        "node": names("Node"),
        "pool": names("Pool"),
        "sandbox": names("BatchSandbox"),
        "instance_type": ["big", "metal"],
        "request": list(history.submitters),
        "submitter": SUBMITTERS,
        "since": times,
        "until": times,
    }


def whole(view, listing, limit):
    found, after = [], Key()
    while after is not None:
        page = READERS[listing](view, after, limit)
        assert len(page.items) == limit or page.last is None
        found, after = found + page.items, page.last
    return found


def takes(listing, name):
    return listing != "pending" or name not in ("node", "instance_type")


def test_a_filtered_list_is_the_whole_list_less_what_the_filters_leave_out(database):
    rng = random.Random(7)
    random_history(database, "another", random.Random(1))  # with objects of the same names
    history, telling = random_history(database, "c", rng), set()
    with database.read() as connection:
        for revision in (history.revision, history.revision * 2 // 3):
            view, values = open_view(connection, "c", revision), candidates(history, revision)
            for listing in READERS:
                everything = whole(view, listing, 1000)
                names = [name for name in values if takes(listing, name)]
                asked = [{name: rng.choice(values[name]) for name in rng.sample(names, 2)} for _ in range(6)]
                for name in names:
                    # Of each filter, a value at random and one that keeps some items but not all.
                    shuffled = rng.sample(values[name], len(values[name]))
                    asked.append({name: shuffled[0]})
                    for value in shuffled:
                        oracle = Oracle(history, revision, Filters(**{name: value}))
                        if len({oracle.keeps(listing, item) for item in everything}) == 2:
                            asked.append({name: value})
                            telling.add((listing, name))
                            break
                if listing == "placements":
                    asked += [{"selector": each} for each in values["selector"]]
                if listing == "pending":
                    asked.append({"sandbox": "a/hopeful"})
                for filters in (Filters(**each) for each in asked):
                    oracle = Oracle(history, revision, filters)
                    expected = [item for item in everything if oracle.keeps(listing, item)]
                    limit = max(1, len(expected) // 2)
                    assert whole(replace(view, filters=filters), listing, limit) == expected, (
                        listing,
                        filters,
                    )
    untried = {(listing, name) for listing in READERS for name in values if takes(listing, name)} - telling
    assert not untried, untried


def test_no_character_of_a_filter_is_special(database):
    Recorder(database, "c").send([node("a-b"), pod("p", namespace="a-b")], submitter="a-b")
    names = ("namespace", "pod", "node", "pool", "sandbox", "instance_type", "request", "submitter")
    with database.read() as connection:
        assert whole(open_view(connection, "c", filters=Filters(namespace="a-b")), "placements", 10)
        for filters in (Filters(**{name: text}) for name in names for text in HOSTILE):
            assert whole(open_view(connection, "c", filters=filters), "placements", 10) == []
