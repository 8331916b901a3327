"""The dashboard and the API reference, in Chromium."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.distance import pdist

from nearkit.cli import demo_data
from tests.support.servers import PATIENCE, Server, clean_environment, eventually

KEY, READ_KEY = "a-key-of-fair-length", "a-key-that-only-reads"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
RNG = np.random.default_rng(0)
SHEET = RNG.normal(size=(60, 2)) * [3, 1]
OTHERS = {
    "dots": ({"metric": "dot", "dim": 5}, RNG.normal(size=(30, 5))),
    "bits": ({"metric": "hamming", "dim": 20}, RNG.integers(2, size=(30, 20))),
    "members": ({"metric": "jaccard"}, [[n, n // 2, f"a{n % 3}"] for n in range(30)]),
    "words": ({"metric": "levenshtein"}, [f"word{n * n}" for n in range(30)]),
    "places": ({"metric": "haversine"}, RNG.uniform(-60, 60, (30, 2))),
    "tokens": ({"metric": "dot", "dim": 8, "set_distance": "maxsim"}, RNG.normal(size=(30, 4, 8))),
    "copies": ({"metric": "l2", "dim": 5}, np.ones((30, 5))),
}
SHOP = {"type": "product", "parts": {"place": {"metric": "haversine"}, "name": {"metric": "levenshtein"}}}
LONG_NAME, LONG_ID = "n" * 128, "i" * 512
# Spelt as the server writes them. JavaScript would move the keys "2" and "1", and change each number.
PAYLOADS = [
    '{"zip":"7"}',
    '{"zip":7}',
    f'{{"zip":1.0,"2":{2**70 + 1},"1":[-0.0,{{"value":2.0}}],"__proto__":null}}',
    r'{"text":"one\ntwo, [\"a\"] \\n"}',
]
expect.set_options(timeout=1000 * PATIENCE / 5)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = {"NEARKIT_API_KEY": KEY, "NEARKIT_READ_ONLY_API_KEY": READ_KEY}
    with (
        Server(tmp_path_factory.mktemp("data"), env=keys) as server,
        server.client() as db,
    ):
        db.create("shapes", **demo_data.COLLECTIONS["shapes"][0]).upsert(*demo_data.shapes(80))
        tilted = SHEET @ np.linalg.qr(RNG.normal(size=(6, 2)))[0].T
        db.create("sheet", metric="l2", dim=6).upsert(range(60), tilted, [{"odd": n % 2} for n in range(60)])
        ids = [2**63 - 2, 2**63 - 1, "7", MARKUP]
        payloads = [{"n": 2**53}, {"n": 2**53 + 1}, {}, {MARKUP: MARKUP}]
        db.create("odd", metric="l2", dim=2).upsert(ids, [[0, 0], [3, 4], [9, 9], [20, 20]], payloads)
        db.create("empty", metric="l2", dim=2, set_distance="hausdorff")
        for name, (settings, values) in OTHERS.items():
            db.create(name, **settings).upsert(range(30), values)
        db.create(LONG_NAME, metric="l2", dim=2).upsert(
            [LONG_ID, "b"], [[0, 0], [1, 1]], [{"k" * 300: "v" * 300}, {}]
        )
        yield server


@pytest.fixture
def db(server):
    """A client. The collections that a test makes with it are dropped afterwards."""

    def names():
        return {info["name"] for info in server.http.get("/v1/collections").json()["collections"]}

    before = names()
    with server.client() as db:
        yield db
        for name in names() - before:
            db.drop(name)


@pytest.fixture
def visit(browser, server):
    """Any script error, broken policy or request to another host fails the test."""
    faults, pages = [], []

    def open_page(path, key=KEY, url=server.url, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        if key:
            page.add_init_script(f"sessionStorage['nearkit-key'] ??= '{key}'")
        page.goto(url + path)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


def panel(page, name):
    return page.get_by_role("region", name=name)


def go_to(page, name):
    page.locator("#contents").locator(f'[href="#{name}"]').click()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def enter(within, label, text):
    within.get_by_label(label, exact=True).fill(text)
    within.get_by_label(label, exact=True).press("Enter")


def poll(page):
    """The page asks the server at once when its window gets the focus."""
    page.evaluate("dispatchEvent(new Event('focus'))")


def centers(dots):
    return np.array(dots.evaluate_all("dots => dots.map(d => [d.cx, d.cy].map(a => a.baseVal.value))"))


def opened(details):
    """The text that a value or payload opens to."""
    details.locator("summary").click()
    return details.locator("pre").text_content()


def compact(text):
    """JSON without the white space between its tokens."""
    return re.sub(r'("(?:\\.|[^"\\])*")|\s', lambda found: found[1] or "", text)


def operation(page, name):
    """An operation of the API reference, opened."""
    page.locator("#contents").get_by_role("link", name=name, exact=True).click()
    return page.locator(page.url[page.url.index("#") :])


def send(form, name=None):
    if name:
        form.get_by_label("Collection name").fill(name)
    form.get_by_role("button", name="Send").click()
    return form.locator(".status")


def test_the_files_need_no_key_and_allow_no_other_source(server):
    for path in ("/", "/docs", "/static/dashboard.js"):
        reply = server.http.get(path, headers={"authorization": ""})
        assert reply.status_code == 200 and "default-src 'none'" in reply.headers["content-security-policy"]
    assert server.http.get("/static/..%2f__init__.py").status_code == 404
    assert server.http.get("/static/nothing.js").status_code == 404


def test_it_asks_for_the_key(visit):
    page = visit("/", key=None)
    for key, shown in (("wrong", "refused that key"), (KEY, "hausdorff over l2")):
        page.get_by_label("Key", exact=True).fill(key)
        page.keyboard.press("Enter")
        expect(page.locator("body")).to_contain_text(shown)
    expect(page.get_by_role("row", name="sheet")).to_contain_text("60")


def test_browsing_with_a_filter(visit):
    browse = panel(visit("/#sheet"), "Browse")
    browse.get_by_label("Filter").fill('{"odd": {"$gt ": 0}}')
    browse.get_by_label("Filter").press("Enter")
    expect(browse.get_by_role("alert")).to_contain_text("$gt")
    browse.get_by_label("Filter").fill('{"odd": 1}')
    browse.get_by_label("Filter").press("Enter")
    expect(browse.get_by_role("status")).to_have_text("1–15 of 30 items")
    browse.get_by_role("button", name="Next").click()
    expect(browse.locator(".id")).to_have_text([str(n) for n in range(31, 60, 2)])
    expect(browse.get_by_role("button", name="Previous")).to_be_focused()


def test_browsing_sorts_and_counts_and_a_count_narrows_the_filter(visit, db):
    odd = [MARKUP, 2**70 + 1, None, "7", 7, "w" * 500]
    payloads = [{"n": n % 20, "tags": [f"tag {n % 2}", *odd[n : n + 1]], MARKUP: 1} for n in range(40)]
    db.create("tagged", metric="l2", dim=2).upsert(range(40), np.zeros((40, 2)), payloads)
    page = visit("/#tagged", **PHONE)
    browse = panel(page, "Browse")
    counts = browse.get_by_role("group", name="Counts").get_by_role("button")
    newest = [str(name) for n in range(19, -1, -1) for name in (n, n + 20)]
    enter(browse, "Sort by", "-n")
    expect(browse.locator(".id")).to_have_text(newest[:15])
    browse.get_by_role("button", name="Next").click()
    expect(browse.locator(".id")).to_have_text(newest[15:30])

    enter(browse, "Count by", "tags")
    rare = ["null", "7", str(2**70 + 1), '"7"', f'"{MARKUP}"', f'"{"w" * 59}…']
    expect(counts).to_have_text(['"tag 0" 20', '"tag 1" 20', *(f"{value} 1" for value in rare)])
    assert not browse.locator("img, b").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    counts.nth(1).click()
    expect(browse.get_by_role("status")).to_have_text("1–15 of 20 items")
    counts.filter(has_text=str(2**70 + 1)).click()
    expect(browse.locator(".id")).to_have_text(["1"])
    both = f'{{"$and": [{{"tags": "tag 1"}}, {{"tags": {2**70 + 1}}}]}}'
    expect(browse.get_by_label("Filter")).to_have_value(both)
    enter(browse, "Filter", '{"n": 2}')
    counts.filter(has_text="null").click()
    expect(browse.locator(".id")).to_have_text(["2"])
    enter(browse, "Sort by", "a..b")
    expect(browse.get_by_role("alert")).to_contain_text("a path is keys joined by dots")
    expect(counts).to_have_count(0)


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_searching_by_text_alone_and_fused_with_a_value(visit, db, screen):
    bodies = ["a leaking valve", "the seal of a pump", f"pump XK-12345-B {MARKUP}"]
    notes = db.create("notes", fields={"id": {"metric": "l2", "dim": 3}})
    notes.upsert(
        [1, 2, 3], {"id": [[0, 0, 0], [3, 4, 0], None]}, [{"tag": "a", "body": body} for body in bodies]
    )
    page = visit("/#notes", **screen)
    search = panel(page, "Search")
    expect(search.get_by_label("In", exact=True)).to_have_value("body")
    enter(search, "Text", "XK-12345-B pumps")
    expect(search.locator(".id")).to_have_text(["3", "2"])
    expect(search.get_by_role("status")).to_contain_text("plan: text")
    expect(panel(page, "Map").locator(".dot.hit")).to_have_count(1)

    enter(search, "Value", "0 0 0")
    hits = notes.search({"id": [0, 0, 0]}, text={"body": "XK-12345-B pumps"})
    values = [{1: "id 0", 2: "id 5", 3: "id none"}[hit.id] for hit in hits]
    expect(search.locator(".rankings > :first-child")).to_have_text(values)
    texts = [f"text {hit.distances['text']:.4g}" for hit in hits]
    expect(search.locator(".rankings > :last-child")).to_have_text(texts)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    enter(search, "In", "")
    expect(search.get_by_role("alert")).to_contain_text("name the payload field")


def test_long_ids_stay_exact_and_text_stays_text(visit):
    page = visit("/#odd")
    page.get_by_role("button", name=f"More like {2**63 - 2}").click()
    search = panel(page, "Search")
    expect(search.locator(".id")).to_have_text([str(2**63 - 1), '"7"', MARKUP])
    expect(search.locator(".payload").last).to_have_text(f'{MARKUP} "{MARKUP}"')
    assert json.loads(opened(search.locator(".payload").last)) == {MARKUP: MARKUP}
    assert page.locator("main img, main b").count() == 0
    search.get_by_label("Value").fill("0 0")
    search.get_by_label("Filter").fill(f'{{"n": {2**53 + 1}}}')
    page.keyboard.press("Enter")
    expect(search.locator("tbody td").nth(1)).to_have_text("5")
    expect(search.locator(".id")).to_have_count(1)
    expect(search.get_by_role("status")).to_contain_text("exact")


def test_the_map_keeps_distances_and_works_by_keyboard(visit):
    page = visit("/#sheet")
    expect(page.locator(".dot")).to_have_count(60)
    drawn = centers(page.locator(".dot"))
    assert np.corrcoef(np.sort(pdist(drawn)), np.sort(pdist(SHEET)))[0, 1] > 0.999
    page.locator(".map").focus()
    for key in ("ArrowLeft", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".dot.hit")).to_have_count(10)
    expect(page.locator(".origin")).to_have_count(1)


def test_every_kind_of_value_has_a_map(visit):
    page = visit("/#empty")
    expect(panel(page, "Map")).to_contain_text("no items")
    for name in OTHERS:
        go_to(page, name)
        panel(page, "Browse").get_by_role("button", name="More like 3", exact=True).click()
        expect(page.locator(".dot.hit")).to_have_count(10)
        if name != "places":  # which are zoomed in on
            expect(page.locator(".dot")).to_have_count(30)


def test_the_profile_is_plotted_for_every_kind_of_value(visit):
    page = visit("/#empty")
    profile = panel(page, "Profile")
    for name in ("empty", "odd", *OTHERS, "sheet"):
        go_to(page, name)
        profile.get_by_role("button", name="Measure").click()
        expect(profile.get_by_role("status")).to_contain_text("Use flat")
        expect(profile.get_by_role("img", name="Histogram")).to_have_count(int(name != "empty"))
    expect(profile.get_by_role("img", name="Dimension").locator("rect")).to_have_count(7)
    profile.get_by_label("Filter").fill('{"odd": 1}')
    profile.get_by_role("button", name="Measure").click()
    expect(profile).to_contain_text("30 of 30")


def test_a_drawing_finds_its_shape_and_the_deciding_pair(visit):
    page = visit("/#shapes")
    box = page.locator(".pad").bounding_box()
    corners = [(box["x"] + x, box["y"] + y) for x, y in [(100, 40), (160, 144), (40, 144), (100, 40)]]
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=4)
    page.mouse.up()
    expect(page.locator("tr.chosen")).to_contain_text("triangle")
    expect(page.locator(".witness circle")).to_have_count(2)

    page.get_by_role("button", name="Clear").click()
    page.locator(".pad").focus()
    for arrow in ("ArrowRight", "ArrowDown", "ArrowLeft", "ArrowUp"):
        for key in ("Space", arrow, arrow):
            page.keyboard.press(key)
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    expect(page.locator("tr.chosen")).to_contain_text("box")


def test_tracks_are_drawn_and_matched_with_their_direction(visit, db):
    east = np.column_stack([40.6 + 0.01 * np.sin(np.linspace(0, 6, 40)), np.linspace(-74.1, -74.0, 40)])
    tracks = db.create("tracks", metric="haversine", set_distance="frechet")
    tracks.upsert(["east", "west", "moored"], [east, east[::-1] + 0.004, east[20:21]])
    page = visit("/#tracks")
    expect(panel(page, "Browse").locator(".thumb .line")).to_have_count(3)
    box = page.locator(".pad").bounding_box()
    for name, shares in (("east", (0.1, 0.9)), ("west", (0.9, 0.1))):
        page.get_by_role("button", name="Clear").click()
        start, end = ((box["x"] + share * box["width"], box["y"] + box["height"] / 2) for share in shares)
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=4)
        page.mouse.up()
        expect(page.locator("tr.chosen")).to_contain_text(name)
        expect(page.locator(".witness circle")).to_have_count(2)
        for kind in ("ink", "match"):
            corners = re.findall(r"([-\d.]+) [-\d.]+", page.locator(f".pad .heads.{kind}").get_attribute("d"))
            left, tip, right = map(float, corners[:3])
            assert (tip > (left + right) / 2) == (name == "east")


def test_strokes_by_touch_stay_as_drawn_until_they_are_cleared(visit):
    page = visit("/#shapes", **PHONE)
    pad, touch = page.locator(".pad"), page.context.new_cdp_session(page)
    hits, ink = panel(page, "Search").locator("tbody tr"), pad.locator(".ink")

    def stroke(*corners):
        """Returns the points that the page searches for."""
        pad.scroll_into_view_if_needed()
        box = pad.bounding_box()
        fingers = [[{"x": box["x"] + x, "y": box["y"] + y}] for x, y in corners] + [[]]
        kinds = ["touchStart"] + ["touchMove"] * (len(corners) - 1) + ["touchEnd"]
        start = time.time()
        with page.expect_request("**/search") as search:
            for at, (kind, finger) in enumerate(zip(kinds, fingers, strict=True)):
                # These times make the stroke a quick one, however slow the machine is.
                event = {"type": kind, "touchPoints": finger, "timestamp": start + at / 100}
                touch.send("Input.dispatchTouchEvent", event)
        expect(pad.locator(".witness circle")).to_have_count(2)
        return np.array(search.value.post_data_json["query"])

    stroke((40, 40), (140, 40), (140, 140))
    first = ink.get_attribute("d")
    query = stroke((140, 140), (40, 140), (40, 40))
    expect(page.locator("tr.chosen")).to_contain_text("box")
    assert ink.count() == 2 and ink.first.get_attribute("d") == first
    assert np.ptp(query[:, 0]) == pytest.approx(np.ptp(query[:, 1]), rel=0.02)
    drawn, match = ink.first.bounding_box(), pad.locator(".match").bounding_box()
    assert match == pytest.approx(drawn, abs=25)  # the hit is brought to the drawing

    page.get_by_role("button", name="Undo").tap()
    expect(ink).to_have_count(1)
    expect(ink).to_have_attribute("d", first)
    page.get_by_role("button", name="Clear").tap()
    for gone in hits, pad.locator(".points"), page.locator(".dot.hit"):
        expect(gone).to_have_count(0)
    expect(page.get_by_label("Value")).to_have_value("")


def test_payloads_and_values_show_as_the_server_wrote_them(visit, server, db):
    db.create("exact", metric="l2", dim=2).upsert(
        range(4), [[1.0, 1 / 3]] * 4, [json.loads(text) for text in PAYLOADS]
    )
    db["exact"].upsert(["a\nb", "a b", "a\u00a0b", " a"], [[0, 0]] * 4)
    page = visit("/#exact")
    browse = panel(page, "Browse")
    expect(browse.locator(".id")).to_have_text([*"0123", '" a"', r'"a\nb"', "a b", r'"a\u00a0b"'])
    fields = browse.locator(".payload .field")
    assert fields.all_text_contents()[:4] == ['zip "7"', "zip 7", "zip 1.0", f'"2" {2**70 + 1}']
    assert fields.last.bounding_box()["height"] > 1.9 * fields.first.bounding_box()["height"]
    assert [compact(opened(payload)) for payload in browse.locator(".payload").all()] == PAYLOADS
    assert opened(browse.locator(".value").first) == f"[1.0, {1 / 3}]"

    enter(browse, "Filter", f'{{"2": {2**70 + 1}}}')
    expect(browse.locator(".id")).to_have_text(["2"])
    go_to(page, "tokens")  # a table doesn't read values this large until they are opened
    stored = server.http.post("/v1/collections/tokens/get", json={"ids": [0]}).text
    assert f'"value":{compact(opened(browse.locator(".value").first))}' in stored

    page.goto(server.url + "/docs")
    form = operation(page, "scroll")
    expect(send(form, "exact")).to_have_text("200")
    reply = server.http.post("/v1/collections/exact/scroll", json={"limit": 10}).text
    assert compact(form.locator(".reply pre").text_content()) == reply.replace("\u00a0", r"\u00a0")


def test_a_product_is_readable_and_a_transform_has_no_unit(visit, db):
    shops = [{"place": [48.5, 2.25], "name": "Lune"}, {"place": [48.5, 2.5], "name": "Sol"}]
    db.create("shops", metric=SHOP).upsert([1, 2], shops)
    db.create("bent", metric="haversine", transform="log").upsert([1, 2], [[0, 0], [0, 1]])
    page = visit("/#shops")
    search = panel(page, "Search")
    page.get_by_role("button", name="More like 2").click()
    expect(search.locator(".value")).to_contain_text("place [48.5, 2.25]")
    expect(search.locator(".value")).to_contain_text('name "Lune"')
    assert json.loads(opened(search.locator(".value"))) == shops[0]
    assert re.search(r'"place": \[48', search.get_by_label("Value").get_attribute("placeholder"))

    go_to(page, "bent")
    page.get_by_role("button", name="More like 2").click()
    expect(search.locator("td.of-distance")).to_have_text(f"{np.log1p(111_195):.4g}")
    expect(page.locator("main")).to_contain_text("log of haversine")


def test_a_field_can_be_chosen(visit, db):
    fields = {"place": {"metric": "haversine"}, "größe": {"metric": "levenshtein"}}
    values = {"place": [[0, 0], [0, 1], None], "größe": [None, "small", "smaller"]}
    db.create("shops", fields=fields).upsert([1, 2, 3], values)
    db.create("notes", fields={}).upsert([1], payloads=[{"body": "only words"}])
    page = visit("/#shops")
    search = panel(page, "Search")
    expect(panel(page, "Fields").locator("tbody tr")).to_have_text(
        [re.compile("^placehaversine"), re.compile("^größe")]
    )
    page.get_by_role("button", name="More like 2").click()
    expect(search.locator("td.of-distance")).to_have_text("111.2 km")
    expect(panel(page, "Browse").locator("td.of-value")).to_have_text(["[0.0, 0.0]", "[0.0, 1.0]", "none"])
    expect(panel(page, "Map")).to_contain_text("2 of 3 items")

    panel(page, "Fields").get_by_role("link", name="größe").click()
    expect(panel(page, "Map")).to_contain_text("2 of 3 items, laid out")
    enter(search, "Value", "smell")
    expect(search.locator("td.of-distance")).to_have_text(["1", "3"])
    go_to(page, "notes")
    expect(panel(page, "Browse")).to_contain_text("only words")
    expect(search.get_by_label("In", exact=True)).to_have_value("body")
    expect(search.get_by_label("Value")).to_have_count(0)
    enter(search, "Text", "word")
    expect(search.locator("tbody tr")).to_contain_text("only words")


def test_the_panels_follow_the_collection(visit, db):
    def fill(count, tag):
        points = np.column_stack([np.arange(count), np.arange(count) % 7])
        db.create("live", metric="l2", dim=2).upsert(range(count), points, [{"tag": tag}] * count)

    fill(70, "old")
    page = visit("/#live")
    browse, search, profile = (panel(page, name) for name in ("Browse", "Search", "Profile"))
    for start in 1, 16, 31, 46:
        expect(browse.get_by_role("status")).to_have_text(f"{start}–{start + 14} of 70 items")
        browse.get_by_role("button", name="Next").click()
    enter(search, "Value", "0 0")
    profile.get_by_role("button", name="Measure").click()
    expect(profile).to_contain_text("70 of 70")

    db["live"].upsert(range(-5, 0), [[0.1, 0]] * 5)
    expect(browse.get_by_role("status")).to_have_text("61–75 of 75 items")  # by the timer alone
    expect(browse.locator(".id").first).to_have_text("55")
    expect(panel(page, "Map")).to_contain_text("75 of 75 items")
    expect(search.locator(".id").nth(1)).to_have_text("-5")
    expect(profile.locator(".notice")).to_be_visible()

    for tag in "new", "wen":  # the second differs from the first in no size or setting
        db.drop("live")
        fill(40, tag)
        poll(page)
        expect(browse.get_by_role("status")).to_have_text(re.compile("(31–40|1–15) of 40 items"))
        expect(browse.locator(".payload").first).to_contain_text(tag)
        expect(panel(page, "Map")).to_contain_text("40 of 40 items")
        eventually(
            lambda tag=tag: page.locator(".dot").first.hover() or tag in panel(page, "Map").inner_text()
        )

    payload = browse.locator(".payload").first
    opened(payload)
    with page.expect_response(lambda reply: '"limit":15' in (reply.request.post_data or "")):
        poll(page)
    expect(payload.locator("pre")).to_be_visible()  # a poll that finds nothing new redraws nothing


def test_an_old_answer_is_marked_while_waiting_and_cleared_on_failure(visit):
    page = visit("/#sheet")
    search, browse, profile = (panel(page, name) for name in ("Search", "Browse", "Profile"))
    browse.get_by_role("button", name="More like 3", exact=True).click()
    profile.get_by_role("button", name="Measure").click()
    expect(page.locator(".dot.hit")).to_have_count(10)

    held = []
    page.route("**/search", lambda route: held.append(route), times=1)
    search.get_by_role("button", name="Search").click()
    eventually(lambda: search.get_by_text("Waiting for the server").is_visible() and held)
    expect(search.locator(".answer")).to_have_css("opacity", "0.4")
    held[0].abort()
    expect(search.get_by_role("alert")).to_have_text("The server does not answer.")
    expect(search.locator("table").or_(page.locator(".dot.hit"))).to_have_count(0)
    search.get_by_role("button", name="Try again").click()
    expect(page.locator(".dot.hit")).to_have_count(10)

    for part, answer in (search, "table"), (browse, "table"), (profile, ".facts"):
        expect(part.locator(answer)).to_be_visible()
        enter(part, "Filter", "{odd: 1}")
        expect(part.get_by_role("alert")).to_contain_text("The filter is not JSON")
        expect(part.locator(answer)).to_have_count(0)

    page.context.set_offline(True)
    poll(page)
    expect(page.locator("main > .result > .answer")).to_have_css("opacity", "0.4")
    page.context.set_offline(False)
    poll(page)
    expect(page.locator("main > .result > .answer")).to_have_css("opacity", "1")


def test_the_map_of_places_zooms_to_the_hits_also_across_180_degrees(visit, db):
    rng = np.random.default_rng(1)
    spots = [(48.86, 2.35), (-16.8, 180)]
    near = np.concatenate([spot + rng.uniform(-0.01, 0.01, (10, 2)) for spot in spots])
    near[:, 1] = (near[:, 1] + 180) % 360 - 180
    world = np.concatenate([near, rng.uniform([-70, -170], [70, 170], (80, 2))])
    db.create("world", metric="haversine").upsert(range(100), world)
    page = visit("/#world")
    for (lat, lon), places in zip(spots, np.split(near, 2), strict=True):
        enter(panel(page, "Search"), "Value", f"{lat}, {lon}")
        expect(page.locator(".dot")).to_have_count(10)
        drawn = centers(page.locator(".dot.hit"))
        true = np.column_stack([places[:, 1] % 360 * np.cos(np.radians(lat)), places[:, 0]])
        assert np.ptp(drawn, axis=0).max() > 400
        assert np.corrcoef(np.sort(pdist(drawn)), np.sort(pdist(true)))[0, 1] > 0.9999
        page.get_by_role("button", name="Show all").click()
        expect(page.locator(".dot")).to_have_count(100)


def test_the_map_says_which_items_it_sampled(visit, db):
    blocks = db.create("blocks", metric="l2", dim=2, index="flat")
    blocks.upsert(range(12_000), np.random.default_rng(0).random((12_000, 2)))
    page = visit("/#blocks")
    expect(panel(page, "Map")).to_contain_text("800 of 12,000 items,")
    blocks.upsert(range(10**9, 10**9 + 3_000), np.ones((3_000, 2)))
    poll(page)
    expect(panel(page, "Map")).to_contain_text("800 of the first 12,000 of 15,000 items in id order")


@pytest.mark.parametrize("count", [0, 3])
def test_a_profile_of_a_few_items_claims_no_dimension(visit, db, count):
    few = db.create("few", metric="l2", dim=2)
    few.upsert(range(count), SHEET[:count])
    assert few.profile().tree_prunes is None
    profile = panel(visit("/#few"), "Profile")
    profile.get_by_role("button", name="Measure").click()
    expect(profile.get_by_role("status")).to_contain_text("too few to tell the dimension")
    expect(profile).not_to_contain_text(re.compile(r"\b(low|high)\b"))


EIFFEL = [48.8584, 2.2945]
TYPED = {
    "places": {
        "(48.8584, 2.2945)": EIFFEL,
        "48.8584° N, 2.2945° E": EIFFEL,
        "2.2945°E 48.8584°N": EIFFEL,
        "N 48.8584 E 2.2945": EIFFEL,
        "48,8584; 2,2945": EIFFEL,
        "48,2": [48, 2],
        "33°51′36″S 70°30'W": [-33.86, -70.5],
        "\u221233.86 1e-3": [-33.86, 0.001],
        "48 N, 2 S": None,
        "-48 S, 2 E": None,
        "Paris": None,
    },
    "odd": {"(1, .5)": [1, 0.5], "array([1. , 2.5], dtype=float32)": [1, 2.5], "[1, 2": None},
    "shapes": {"[(0, 0), (1, 1)]": [[0, 0], [1, 1]], "(0 0) (1 1)": [[0, 0], [1, 1]]},
    "bits": {"01" * 10: [0, 1] * 10},
    "members": {"new york, 7": ["new york", 7], "{'a', '7'}": ["a", "7"], "a b": ["a", "b"]},
}


def test_a_value_is_read_as_people_type_it(visit):
    page = visit("/")
    search = panel(page, "Search")
    for name, cases in TYPED.items():
        go_to(page, name)
        for text, value in cases.items():
            if value is None:
                enter(search, "Value", text)
                expect(search.get_by_role("alert")).to_contain_text("can't be read as a value")
                continue
            with page.expect_response("**/search") as reply:
                enter(search, "Value", text)
            sent = reply.value.request.post_data_json["query"]
            assert reply.value.ok and sent == (pytest.approx(value) if name == "places" else value), text


def test_a_phone_reaches_everything(visit, server):
    page = visit("/", **PHONE, color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(14, 16, 24)"
    for path in "/", "/docs#post-v1-distance":
        page.goto(server.url + path)
        expect(page.locator("table:visible").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for name in "shapes", "odd", "dots", LONG_NAME:
        page.goto(f"{server.url}/#{name}")
        expect(page.get_by_role("heading", level=1)).to_have_text(name)
        similar = page.get_by_role("button", name="More like")
        similar.last.tap()
        expect(panel(page, "Search").locator(".id").first).to_be_in_viewport()
        assert max(similar.evaluate_all("all => all.map(one => one.getBoundingClientRect().right)")) <= 390
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert opened(panel(page, "Browse").locator(".whole-id")) == f'"{LONG_ID}"'


def test_the_commands_of_the_empty_page_work(visit, tmp_path):
    def commands(page):
        expect(page.locator("pre")).to_have_count(3)
        return page.locator("pre").all_text_contents()

    with Server(tmp_path / "data") as empty:
        page = visit("/", key=None, url=empty.url)
        expect(page.get_by_role("button", name="Key")).to_be_hidden()
        places, own, demo = commands(page)
        assert (own, demo) == (f"nearkit import NAME FILE --url {empty.url}", "nearkit demo --port 0")

        # As a proxy would serve it, under a prefix that means something to a shell.
        prefix = "/it's;$(here)"
        proxied = visit("/healthz", key=None, url=empty.url)
        proxied.route("**/*", lambda route: route.continue_(url=route.request.url.replace(prefix, "")))
        proxied.goto(f"{empty.url}{prefix}/")
        assert shlex.split(commands(proxied)[1])[-1] == empty.url + prefix
        proxied.close()

        script = f'nearkit() {{ {shlex.quote(sys.executable)} -m nearkit "$@"; }}\n{places}'
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=clean_environment(), check=True)
        poll(page)
        expect(page.get_by_role("row", name="places")).to_contain_text("haversine")
        page.close()


def test_the_key_can_be_changed_and_forgotten(visit, server):
    page = visit("/docs", key=READ_KEY)
    form = operation(page, "delete")
    expect(send(form, "sheet")).to_have_text("403")
    form.get_by_role("button", name="Use another key").click()
    enter(page, "Key", KEY)
    expect(send(form)).to_have_text("200")

    page.goto(server.url + "/#sheet")
    expect(page.locator(".dot")).to_have_count(60)
    page.get_by_role("button", name="Key").click()
    page.get_by_role("button", name="Forget the key").click()
    expect(page.get_by_role("dialog")).to_contain_text("needs a key")
    page.get_by_role("button", name="Cancel").click()
    with page.expect_response("**/v1/collections"):
        poll(page)
    expect(page.get_by_role("alert")).to_contain_text("needs a key")
    expect(page.get_by_role("dialog").or_(page.locator(".dot"))).to_have_count(0)


def test_a_scoped_key_shows_only_its_own_collections_and_items(visit, db):
    db.alias("plane", "sheet")
    try:
        key = db.create_key("odd", ["plane"], {"odd": 1})
        page = visit("/", key=key["key"])
        expect(page.locator("#contents a")).to_have_text([re.compile("plane.*30 items")])
        page.locator("#contents a").click()
        expect(page.locator(".dot")).to_have_count(30)
        panel(page, "Browse").get_by_role("button", name="More like").first.click()
        hits = panel(page, "Search").locator(".id")
        expect(hits).to_have_count(10)
        assert {int(id) % 2 for id in hits.all_text_contents()} == {1}
        expect(page.get_by_role("alert")).to_have_count(0)

        db.revoke_key(key["id"])
        poll(page)
        expect(page.get_by_role("dialog")).to_contain_text("refused that key")
    finally:
        db.unalias("plane")


def test_every_operation_in_the_reference_works_with_its_sample(visit, server, db):
    page = visit("/docs")
    paths = server.http.get("/openapi.json").json()["paths"]
    expect(page.locator(".method")).to_have_count(sum(map(len, paths.values())))
    expect(operation(page, "distance")).to_contain_text("set_distance")
    operation(page, "PUT collection").get_by_label("Collection name").fill("tried")  # and so in every form
    page.on("dialog", lambda question: question.accept())
    names = page.locator("#contents a").all_text_contents()
    db.create("docs", metric="l2", dim=2)  # which the sample of an alias points at
    operation(page, "PUT alias").get_by_label("Alias name").fill("also")
    operation(page, "DELETE key").get_by_label("Key id").fill(db.create_key("revoked")["id"])
    last = ["DELETE alias", "DELETE collection"]
    for name in [name for name in names if name not in ("backup", "restore", *last)] + last:
        expect(send(operation(page, name)), name).to_have_text(re.compile("20[01]"))


def test_the_reference_downloads_what_is_too_large_to_show(visit, server, db):
    db.create("large", metric="l2", dim=2).upsert(range(3), SHEET[:3], [{"text": "x" * 100_000}] * 3)
    page = visit("/docs")
    with page.expect_download() as backup:
        send(operation(page, "backup"), "large")
    assert backup.value.suggested_filename == "large.backup"

    form = operation(page, "restore")
    form.get_by_label("File").set_input_files(backup.value.path())
    expect(send(form, "restored")).to_have_text("201")

    form = operation(page, "scroll")
    send(form)
    with page.expect_download() as reply:
        form.get_by_role("button", name="Download all").click()
    assert Path(reply.value.path()).read_text() == server.http.post("/v1/collections/large/scroll").text
    assert len(page.locator("main").text_content()) < 100_000
