"""The web page in real Chromium, against the real service.

It is all one module, since an open Playwright runs an event loop that no other test expects.
"""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from ledger.db.database import Database
from ledger.db.schema import migrate
from tests.api.manifests import catalog, pack_window, pool, reference, sandbox
from tests.builders import manifest, node, node_pool, pod, pods, resource_quota, settings, workload
from tests.ledger.fleets import Wasteful
from tests.servers import eventually
from tests.services import ClusterClient, Service, podstow
from tests.web.browser import chromium

PATIENCE_MS = 60_000
MARKUP = "<img src=x onerror=alert(1)>"
# Every name in the cluster holds "zz", and each view is listed with one that it must show.
VIEWS = {
    "": "zone-zz",
    "/packings": "type-zz",
    "/pools": "default/pool-zz",
    "/waiting": "default/huge-zz",
    "/quotas": "default/quota-zz",
    "/spend?by=instance_type": "type-zz",
    "?q=default": "default/web-zz",
    "/pod?name=default/web-zz": "half-zz",
    "/pod?name=default/huge-zz": "default/huge-zz",
    "/pod?name=default/job-zz-0": "type-zz",
    "/node?name=full-zz": "full-zz",
    "/sandbox?name=default/box-zz": "default/pool-zz",
}

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def served(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    # Written before the service starts, since a search for moves waits for a pause in the changes.
    database = Database(f"sqlite:///{folder / 'podstow.db'}")
    migrate(database)
    Wasteful(database, "thrifty", timedelta(minutes=2)).consolidate()
    moving = Wasteful(database, "moving", timedelta(minutes=2), "-zz")
    moving.search("Act")
    database.dispose()
    with Service(folder) as service:
        shop = ClusterClient(service, "shop")
        nodes = [node(f"{name}-zz", zone="zone-zz") for name in ("full", "half", "spare")]
        tenants = [pod("fixed-zz", "4", "1Gi", on="full-zz"), pod("small-zz", "1", "7Gi", on="half-zz")]
        shop.send(
            pack_window(),
            *nodes,
            *tenants,
            node("closed-zz", unschedulable=True),
            pod("old-zz", on="spare-zz"),
        )
        shop.send(
            resource_quota({"pods": 50}, "quota-zz"),
            pod("web-zz", "1", nodeSelector={"kubernetes.io/hostname": "half-zz"}),
        )
        shop.send(pool("pool-zz", 3), sandbox("box-zz", "*", 2), delete=[reference("Pod", "old-zz")])
        offer = catalog() | {"metadata": {"name": "type-zz"}}
        jobs = pods("job-zz", 3, "2", nodeSelector={"tier": "batch"})
        shop.send(offer, node_pool("batch-zz", labels={"tier": "batch"}), *jobs, pod("huge-zz", "64"))
        yield service


class Visit:
    """One tab. It notes all that the page complains of and every address that it asks for."""

    def __init__(self, browser):
        self.context = browser.new_context()
        # The page is drawn again on each new minute, which would fall between two steps now and then.
        self.context.add_init_script("Date.now = () => 0")
        self.page = self.context.new_page()
        self.page.set_default_timeout(PATIENCE_MS)
        self.main = self.page.locator("main")
        self.complaints, self.addresses, self.base = [], [], None
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("request", lambda request: self.addresses.append(request.url))

    def open(self, base, place=""):
        self.base = base
        self.page.goto(f"{base}/#/{place}")

    def link(self, name):
        return self.main.get_by_role("link", name=name).first

    def cell(self, name):
        return self.main.locator(f'.cells a[aria-label^="{name},"]')

    def rows(self):
        return [row.locator("td").all_inner_texts() for row in self.main.locator("tbody tr").all()]

    def excuse(self, words):
        """Chromium reports every refused request itself."""
        self.complaints = [each for each in self.complaints if not re.search(words, each)]


@pytest.fixture
def visit(browser):
    visit = Visit(browser)
    yield visit
    visit.context.close()
    assert visit.complaints == []
    assert [each for each in visit.addresses if not each.startswith(f"{visit.base}/")] == []


def test_the_first_page_has_each_clusters_backlog_and_spend_and_the_workers(served, visit):
    visit.open(served.url)
    row = visit.main.locator("tr", has_text="shop")
    expect(row.locator("td")).to_have_text(["shop", "0", "4", "0", "1", re.compile(r"^\d\.\d+$"), "1.00", ""])
    expect(visit.main.locator(".tiles div", has_text="Workers that decide").locator("b")).to_have_text("1")


def test_the_api_reference_shows_every_route_and_shape_from_this_host_alone(served, visit):
    document = served.http.get("/openapi.json").json()
    routes = [f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods]
    visit.base = served.url
    visit.page.goto(f"{served.url}/docs#submit_request")
    submit = visit.main.locator("#submit_request")
    expect(submit.locator("tr", has_text="Seconds to wait")).to_contain_text("at most 3600")
    expect(submit.locator("h3")).to_have_text(["Body", "Changes", "Manifest", "Reference"])
    titles = visit.main.locator("summary code").all_text_contents()
    assert sorted(titles) == sorted([*routes, *document["components"]["schemas"]])
    assert not re.search(r"undefined|\[object ", visit.main.text_content())
    submit.get_by_role("link", name="Receipt").click()
    expect(visit.main.locator("#Receipt").get_by_text("notice", exact=True)).to_be_visible()


def test_the_map_colours_by_the_chosen_resource_and_leads_to_an_explanation(served, visit):
    visit.open(served.url, "shop")
    expect(visit.cell("full-zz")).to_have_class("level-5")
    expect(visit.cell("half-zz")).to_have_class("level-3")
    expect(visit.cell("closed-zz")).to_have_class("level-0 cordoned")
    expect(visit.main.locator(".cells .planned")).to_have_count(2)
    visit.link("Memory").click()
    expect(visit.cell("full-zz")).to_have_class("level-1")
    expect(visit.cell("half-zz")).to_have_class("level-4")
    visit.cell("half-zz").hover()
    expect(visit.page.get_by_role("tooltip")).to_contain_text("7 of 8 GiB · 88%")

    visit.main.locator(".cells .planned").first.click()
    expect(visit.main.locator("tr", has_text="Bought")).to_contain_text("type-zz")
    expect(visit.main.locator(".card", has_text="Who caused it")).to_contain_text("loopback")


def test_the_map_is_one_stop_for_the_keyboard_and_arrows_move_within_it(served, visit):
    visit.open(served.url, "shop?order=name")
    visit.link("Fullest").focus()
    visit.page.keyboard.press("Tab")
    expect(visit.cell("full-zz")).to_be_focused()
    visit.page.keyboard.press("ArrowRight")
    expect(visit.page.get_by_role("tooltip")).to_contain_text("half-zz")
    visit.page.keyboard.press("Tab")
    expect(visit.main.get_by_role("link", name="Zone", exact=True)).to_be_focused()
    for key in ("Shift+Tab", "ArrowDown", "ArrowUp", "Home", "Enter"):
        visit.page.keyboard.press(key)
    expect(visit.main.locator(".answer h2")).to_have_text("full-zz")
    assert visit.rows() == [["default/fixed-zz", "4 cores · 1 GiB"]]


def test_packings_pools_waiting_and_spend_show_the_clusters_figures(served, visit):
    visit.open(served.url, "shop/packings")
    expect(visit.main.locator(".packing h3")).to_contain_text("2 × type-zz")  # noqa: RUF001
    expect(visit.main.locator(".bound")).to_contain_text(re.compile(r"1\.00 per hour.*the bound"))
    heights = visit.main.locator(".boxes path.main").evaluate_all("all => all.map(p => p.getBBox().height)")
    assert sorted(round(height / 60, 1) for height in heights) == [0.5, 1]

    visit.link("Pools").click()
    expect(visit.main.locator("td")).to_contain_text(["default/pool-zz"])
    counts, warmth = visit.rows()
    assert counts[2:5] == ["2", "1", "0"]
    assert warmth[1] == "1" and warmth[-1] == "It has no goal."

    visit.link("Waiting").click()
    expect(visit.main.locator(".waiting h2")).to_contain_text("Insufficient cpu")
    expect(visit.main.locator(".waiting")).to_contain_text("No node can be bought")
    visit.link("default/huge-zz").click()
    expect(visit.main.locator("tr", has_text="64 cores")).to_contain_text("60.0")

    visit.link("Quotas").click()
    expect(visit.main).to_contain_text("ResourceQuota · 1 pod waiting in default")
    assert visit.rows() == [["pods", "", "10", "", "50", ""]]

    visit.link("Spend").click()
    expect(visit.main.locator("td")).to_contain_text(["default", "Idle room"])
    expect(visit.main).to_contain_text("4 nodes without a price")


def test_moves_show_what_is_under_way_what_was_saved_and_what_blocks_the_rest(served, visit):
    def tile(title):
        return visit.main.locator(".tiles div", has_text=title)

    visit.open(served.url, "moving")
    expect(visit.cell("old-zz")).to_have_class(re.compile("closed"))
    visit.link("Moves").click()
    expect(tile("Under way")).to_contain_text("1 moveto save 1.50 an hour")
    move, obstacle = visit.rows()
    assert move[1:6] == ["Moving", "1.50", "old-zz", "1 × small", "2"]  # noqa: RUF001
    assert obstacle[:2] == ["do-not-disrupt", "1"] and "default/db-0" in obstacle[3]

    visit.open(served.url, "thrifty/moves")
    expect(tile("Hourly cuts").locator("b")).to_have_text("1.50")
    expect(visit.main.locator(".card", has_text="Ended").locator(".tag")).to_have_text("Done")
    visit.open(served.url, "shop/moves")
    expect(visit.main.locator(".empty")).to_contain_text("No moves")


def test_search_leads_to_a_deleted_pod_and_its_address_can_be_shared(served, visit):
    visit.open(served.url, "shop")
    expect(visit.main.locator(".map")).to_be_visible()
    visit.page.keyboard.type("/old")
    expect(visit.main.locator(".matches li")).to_have_text("default/old-zzdeleted")
    visit.page.keyboard.press("Enter")
    expect(visit.page).to_have_url(f"{served.url}/#/shop/pod?name=default/old-zz")
    visit.page.reload()
    expect(visit.main.locator(".answer .tag")).to_have_text(["bound", "deleted"])


def test_a_placed_pod_shows_its_winner_and_filters_and_a_sandbox_its_pods(served, visit):
    visit.open(served.url, "shop/pod?name=default/web-zz")
    expect(visit.main.locator("th", has_text="winner")).to_contain_text("half-zz")
    expect(visit.main).to_contain_text("1 of 4 nodes passed")
    visit.open(served.url, "shop/sandbox?name=default/box-zz")
    expect(visit.main.locator("tr", has_text="chosen")).to_contain_text("default/pool-zz")
    expect(visit.main.locator(".card", has_text="came from").locator("tbody tr")).to_have_count(2)


def test_a_node_says_why_it_stays_and_a_moved_pod_names_its_move(served, visit):
    fleet = ClusterClient(served, "reclaimed")
    market = catalog(), catalog() | {"metadata": {"name": "spare"}}
    result = fleet.send(pack_window(), *market, workload("Deployment", "web", replicas=1))
    [bought] = result["packings"][0]["nodes"]
    visit.open(served.url, f"reclaimed/node?name={bought['name']}")
    expect(visit.main.locator(".card", has_text="Why it is still here")).to_contain_text(
        "consolidation: Never"
    )
    fleet.send(settings(consolidation="Act"), manifest("podstow.io/v1", "Interruption", bought["name"]))
    visit.open(served.url, f"reclaimed/pod?name={bought['pods'][0]}")
    move = visit.main.locator(".card", has=visit.page.locator("h2", has_text="Move "))
    expect(move).to_contain_text("Interruption")
    expect(move.get_by_role("link", name=bought["name"])).to_be_visible()


def test_markup_in_a_name_stays_text_behind_a_path_prefix_on_a_narrow_dark_screen(served, visit):
    """The service refuses such names, so they are put into its replies on the way."""

    def proxy(route):
        answer = route.fetch(url=route.request.url.replace("/tools/podstow", ""))
        marked = "/v1/" in route.request.url
        route.fulfill(response=answer, body=answer.text().replace("zz", MARKUP) if marked else answer.body())

    visit.context.route("**/tools/podstow/**", proxy)
    visit.page.set_viewport_size({"width": 360, "height": 700})
    visit.page.emulate_media(color_scheme="dark")
    views = {f"shop{view}": name for view, name in VIEWS.items()} | {"moving/moves": "kept-zz"}
    for view, name in views.items():
        visit.open(f"{served.url}/tools/podstow", view)
        expect(visit.main).to_have_attribute("aria-busy", "false")
        expect(visit.main).to_contain_text(name.replace("zz", MARKUP))
        assert visit.main.locator("img").count() == 0
        assert visit.page.evaluate("document.documentElement.scrollWidth") <= 360, view
    visit.context.unroute_all(behavior="ignoreErrors")


def test_an_address_that_names_nothing_says_so_in_text(served, visit):
    for place, words in {
        "nowhere": "no cluster named nowhere",
        "shop/constructor": "no view named constructor",
        f"shop?q={MARKUP}": f"begins with {MARKUP}",
        "shop/pod?name=default/never": "default/never",
    }.items():
        visit.open(served.url, place)
        expect(visit.main.locator(".empty")).to_contain_text(words)
    visit.excuse("status of 404")


def test_five_thousand_nodes_appear_without_a_reload(served, visit):
    large = ClusterClient(served, "large")
    large.send(pack_window())
    visit.open(served.url, "large")
    expect(visit.main).to_contain_text("No nodes")
    large.send(*(node(f"n{number}") for number in range(5000)), pod("last", "4", on="n4999"))
    expect(visit.main.locator(".cells a")).to_have_count(5000)
    expect(visit.cell("n4999")).to_have_class("level-5")


def test_a_token_is_asked_for_kept_in_the_tab_and_shows_only_its_clusters(tmp_path, visit):
    def give(token):
        visit.page.get_by_label("Token").fill(token)
        visit.page.keyboard.press("Enter")

    with Service(tmp_path) as service:
        for name in ("mine", "theirs"):
            ClusterClient(service, name).send(node("a"))
        secret = podstow("token", "create", "viewer", "--cluster", "mine", env=service.environment).strip()
        eventually(lambda: service.http.get("/v1/status").status_code == 401, 60)
        visit.open(service.url)
        give("wrong")
        expect(visit.main.get_by_role("alert")).to_contain_text("does not know the token")
        give(secret)
        expect(visit.main.locator("tbody a")).to_have_text(["mine"])
        visit.open(service.url, "theirs")
        expect(visit.main).to_contain_text("no cluster named theirs")
        visit.open(service.url, "mine")
        visit.page.reload()
        expect(visit.cell("a")).to_be_visible()
        assert visit.page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
        assert not any(secret in address for address in [*visit.addresses, visit.page.url])

        visit.page.get_by_role("button", name="Forget token").click()
        expect(visit.page.get_by_label("Token")).to_be_visible()
        assert visit.page.evaluate("sessionStorage.length") == visit.cell("a").count() == 0
        give(secret)
        expect(visit.cell("a")).to_be_visible()

    expect(visit.page.get_by_role("status")).to_contain_text("Out of date")
    expect(visit.cell("a")).to_be_visible()
    visit.page.close()
    visit.excuse("status of 401|net::ERR_")
