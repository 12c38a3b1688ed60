"""The web page in real Chromium, against the real service.

It is all one module, since an open Playwright runs an event loop that no other test expects.
"""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.api.manifests import catalog, pack_window, pool, reference, sandbox
from tests.builders import (
    instance_type,
    manifest,
    node,
    node_pool,
    pod,
    settings,
    workload,
)
from tests.cli.commands import podstow
from tests.servers import RedisServer, eventually
from tests.services import ClusterClient, Service
from tests.web.browser import PATIENCE_MS, Visit, chromium
from tests.web.clusters import VIEWS, days_ago, open_shop, write_history

MARKUP = "<img src=x onerror=alert(1)>"
PHONE = {"viewport": {"width": 390, "height": 700}, "has_touch": True}
on_a_phone = pytest.mark.parametrize("visit", [PHONE], indirect=True, ids=["phone"])

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def served(browser, postgres_server, tmp_path_factory):
    """As in production, on PostgreSQL with Redis. Most tests use this one."""
    url = postgres_server.new_ledger()
    write_history(url)
    with RedisServer() as redis, Service(tmp_path_factory.mktemp("web"), url, redis.url) as service:
        open_shop(service)
        yield service
    postgres_server.drop_database(url)


@pytest.fixture(scope="module")
def embedded(browser, tmp_path_factory):
    """On SQLite, where one test opens every view. The page itself is the same on both."""
    service = Service(tmp_path_factory.mktemp("embedded"))
    write_history(service.database_url)
    with service:
        open_shop(service)
        yield service


@pytest.fixture
def visit(browser, request):
    visit = Visit(browser, **getattr(request, "param", {}))
    yield visit
    visit.context.close()
    assert visit.complaints == []
    assert [each for each in visit.addresses if not each.startswith(f"{visit.base}/")] == []


def test_the_first_page_has_each_clusters_backlog_and_spend_and_the_workers(served, visit):
    visit.open(served.url)
    row = visit.main.locator("tr", has_text="shop")
    spent = re.compile(r"^\d\.\d+$")
    expect(row.locator("td")).to_have_text(["shop", "0", "4", "0", "1", "0", spent, "1.00", ""])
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
    visit.open(served.url, "moving")
    expect(visit.cell("old-zz")).to_have_class(re.compile("closed"))
    visit.link("Moves").click()
    expect(visit.tile("Under way")).to_contain_text("1 moveto save 1.50 an hour")
    move, obstacle = visit.rows()
    assert move[1:6] == ["Moving", "1.50", "old-zz", "1 × small", "2"]  # noqa: RUF001
    assert obstacle[:2] == ["do-not-disrupt", "1"] and "default/db-0" in obstacle[3]

    visit.open(served.url, "thrifty/moves")
    expect(visit.tile("Hourly cuts").locator("b")).to_have_text("1.50")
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


@on_a_phone
def test_on_a_phone_nothing_of_any_view_is_off_to_the_side(embedded, visit):
    beyond = "all => all.filter(each => each.getBoundingClientRect().right > 390).map(each => each.innerText)"
    views = {f"shop{view}": name for view, name in VIEWS.items()} | {"moving/moves": "kept-zz"}
    views |= {"pruned/spend?since=all": "96.00", "": "thrifty"}
    for view, name in views.items():
        visit.open(embedded.url, view)
        expect(visit.main).to_contain_text(name)
        expect(visit.main).to_have_attribute("aria-busy", "false")
        assert visit.main.locator("*").evaluate_all(beyond) == [], view
    expect(visit.main.locator("tr", has_text="shop").locator('[data-title="Per hour"]')).to_be_visible()


@on_a_phone
def test_a_tap_on_a_node_shows_its_size_zone_and_fullness_and_back_keeps_the_position(served, visit):
    visit.open(served.url, "shop")
    visit.cell("half-zz").evaluate("cell => cell.scrollIntoView({block: 'center'})")
    position = visit.page.evaluate("scrollY")
    visit.cell("half-zz").tap()
    size = visit.card("Size and fullness")
    expect(size.locator("li")).to_contain_text([re.compile(r"2 of 4 cores\s50%"), "7 of 8 GiB"])
    expect(size.locator("dd")).to_have_text(["zone-zz", "spot"])
    assert visit.page.evaluate("scrollY") == 0 < position
    visit.page.go_back()
    expect(visit.cell("half-zz")).to_be_in_viewport()
    assert visit.page.evaluate("scrollY") == position


def test_an_erased_search_gives_back_the_tab_its_choices_and_the_position(served, visit):
    visit.page.set_viewport_size({"width": 1000, "height": 300})
    visit.open(served.url, "shop/spend?by=instance_type")
    expect(visit.card("Where it went")).to_be_visible()
    visit.page.evaluate("scrollTo(0, 200)")
    visit.page.keyboard.type("/o")
    expect(visit.main.locator(".matches li")).to_contain_text("old-zz")
    visit.page.keyboard.press("Backspace")
    expect(visit.card("Where it went")).to_be_visible()
    expect(visit.page).to_have_url(f"{served.url}/#/shop/spend?by=instance_type")
    assert visit.page.evaluate("scrollY") == 200


@on_a_phone
def test_a_frozen_service_is_marked_in_view_and_the_page_is_fresh_soon_after(served, visit):
    """The service really stops, and the page's clock is wound on in place of a wait."""
    cluster, api, mark = ClusterClient(served, "frozen"), served.processes[0], visit.page.locator("#stale")
    cluster.send(node("a"))
    visit.page.clock.install(time="2030-01-01T09:00:00Z")
    visit.page.clock.pause_at("2030-01-01T10:00:00Z")
    visit.open(served.url, "frozen")
    expect(visit.page.get_by_role("status")).to_have_text("Live")
    expect(mark).to_be_hidden()
    api.send_signal(signal.SIGSTOP)
    try:
        visit.page.clock.run_for(12_000)
        visit.page.evaluate("scrollTo(0, 10000)")
        expect(mark).to_be_in_viewport()
        expect(mark).to_contain_text("Last read at 2030-01-01 10:00:00 UTC")
        expect(visit.page.get_by_role("status")).to_have_text("Out of date")
    finally:
        api.send_signal(signal.SIGCONT)
    expect(mark).to_be_hidden()
    cluster.send(node("b"))
    visit.page.clock.run_for(3000)
    expect(visit.cell("b")).to_be_attached()


def test_the_latest_purchase_adds_up_with_more_types_than_are_drawn_and_after_a_node_has_gone(served, visit):
    cluster, sizes = ClusterClient(served, "varied"), range(1, 15)
    types = [instance_type(f"t{size}", "1", "8Gi", size) for size in sizes]
    picky = [pod(f"p{size}", nodeSelector={"node.kubernetes.io/instance-type": f"t{size}"}) for size in sizes]
    result = cluster.send(pack_window(), node_pool(), *types, *picky)
    visit.open(served.url, "varied")
    purchase = visit.card("Latest purchase")
    expect(purchase.locator(".packing")).to_have_count(12)
    expect(purchase).to_contain_text("105.00 = 102.00 for these nodes + 3.00 for 2 nodes in 2 more packings")
    [cheapest] = (each["nodes"][0]["name"] for each in result["packings"] if each["instance_type"] == "t1")
    cluster.send(delete=[reference("Pod", "p1"), reference("Node", cheapest)])
    visit.page.reload()
    expect(purchase).to_contain_text("2.00 for 1 node in 1 more packing + 1.00 for nodes that are no longer")


def test_a_pool_leads_to_its_sandboxes_and_a_held_pod_names_its_holder(served, visit):
    visit.open(served.url, "shop/pools")
    visit.link("default/pool-zz").click()
    expect(visit.card("Sandboxes").locator("td")).to_have_text(["default/box-zz", "2 of 2", "never"])
    expect(visit.card("Warm pods").locator("tbody tr")).to_have_count(1)
    expect(visit.card("Held pods").locator("td:nth-child(2)")).to_have_text(["default/box-zz"] * 2)
    visit.card("Held pods").get_by_role("link").first.click()
    expect(visit.main.locator(".answer")).to_contain_text("Held by sandbox default/box-zz.")


def test_a_sandbox_that_is_short_of_pods_is_flagged_though_no_pod_waits(served, visit):
    ClusterClient(served, "short").send(node("a"), pool("small", 2), sandbox("greedy", "small", 3))
    visit.open(served.url)
    row = visit.main.locator("tr", has=visit.page.get_by_role("link", name="short"))
    expect(row.locator('[data-title="Short sandboxes"] .warn')).to_have_text("1")
    row.get_by_role("link").click()
    expect(visit.main.locator(".tabs .tag.warn")).to_have_text("1")
    expect(visit.tile("Waiting").locator(".warn")).to_have_text("1 sandbox")
    visit.open(served.url, "short/pool?name=default/small")
    expect(visit.card("Sandboxes").locator(".warn")).to_have_text("1 short")
    assert "short has 1 sandbox short of pods" in podstow("status", "--url", served.url).stdout


def test_spend_keeps_its_controls_dates_and_chart_on_a_pruned_cluster_and_with_a_bad_label(served, visit):
    day = {ago: days_ago(ago).date().isoformat() for ago in range(6)}
    first, last = (visit.main.get_by_label(title, exact=True) for title in ("From", "To"))
    columns = visit.main.locator(".days a")

    def show(since, until):
        first.fill(since)
        last.fill(until)
        visit.main.get_by_role("button", name="Show").click()

    visit.open(served.url, "pruned/spend?since=30d")
    expect(visit.main.locator(".note")).to_contain_text(f"pruned, so this begins at {day[4]} 12:00")
    expect(first).to_have_value(day[4])
    show(day[3], day[2])
    expect(visit.tile("Spent").locator("b")).to_have_text("192.00")
    expect(columns).to_have_text([f"96.00{day[3][5:]}", f"96.00{day[2][5:]}"])

    visit.main.get_by_label("Label key").fill("no good")
    visit.page.keyboard.press("Enter")
    expect(visit.main.get_by_role("alert")).to_contain_text("no good")
    columns.last.click()
    expect(visit.tile("Spent").locator("b")).to_have_text("96.00")
    visit.link("Capacity").click()
    expect(visit.card("Where it went")).to_contain_text("on-demand")

    show(day[5], day[5])
    expect(visit.main.get_by_role("alert")).to_contain_text("has been pruned")
    expect(last).to_have_value(day[5])
    visit.link("Hour").click()
    expect(visit.tile("Spent").locator("b")).to_have_text("4.00")
    visit.excuse("status of 410|status of 422")


def test_an_address_that_names_nothing_says_so_in_text(served, visit):
    for place, words in {
        "nowhere": "no cluster named nowhere",
        "shop/constructor": "no view named constructor",
        f"shop?q={MARKUP}": f"begins with {MARKUP}",
        "shop/pool?name=default/never": "no pool default/never",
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
        secret = podstow(
            "token", "create", "viewer", "--cluster", "mine", **service.environment
        ).stdout.strip()
        eventually(lambda: service.http.get("/v1/status").status_code == 401, 60)
        visit.open(service.url)
        give("wrong")
        expect(visit.main.get_by_role("alert")).to_have_text("This service does not know the token.")
        expect(visit.main).to_contain_text("--access read --cluster")
        assert "--access read " in service.http.get("/v1/status").json()["detail"]
        assert "--access write " in ClusterClient(service, "mine").post([]).json()["detail"]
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
