"""The web page in real Chromium."""

import base64
import contextlib
import functools
import http.server
import shutil

import pytest

from testbed.cameras import http_server
from testbed.commands import running_daemon, wait_for
from tests.server.conftest import FILES

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
DROP = """data => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(data), letter => letter.charCodeAt(0))], "photo.jpg"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@contextlib.contextmanager
def opened(browser, url, width=1280):
    page, errors, asked = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("pageerror", errors.append)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(url)
    yield page
    page.close()
    assert not errors
    assert all(address.removeprefix("blob:").startswith((url, "data:")) for address in asked)


def test_search_by_click_by_drop_and_with_filters(browser, server):
    with opened(browser, server.url) as page:
        expect(page.locator(".code b")).to_have_text(
            list(map(str, server.get("/v1/codes/latest").json()["codes"][0]["code"]))
        )
        expect(page.locator("#live img")).to_have_js_property("naturalWidth", 128)
        page.locator("#results .picture").first.click()
        hits = page.locator("#results figure:not(.query) .picture")
        expect(page.locator(".query")).to_be_visible()
        expect(hits.first).to_have_attribute("title", f"{server.folder}/photos/119.jpg, frame 119")
        page.evaluate(DROP, base64.b64encode(FILES[7]).decode())
        expect(hits.first).to_have_attribute("title", f"{server.folder}/photos/7.jpg, frame 7")
        page.get_by_title("scene 2, from frame 60").click()
        expect(hits.first).not_to_have_attribute("title", f"{server.folder}/photos/7.jpg, frame 7")
        assert all(int(hit.get_attribute("title").split()[-1]) >= 60 for hit in hits.all())
        page.get_by_label("Until").fill("2001-01-01T00:00")
        expect(page.get_by_text("No stored moment passes")).to_be_visible()
        page.locator("#file").set_input_files({"name": "a.jpg", "mimeType": "image/jpeg", "buffer": b"no picture"})
        expect(page.get_by_role("alert")).to_contain_text("is not an image")


def test_a_round_a_roll_back_and_a_watch_on_a_phone(browser, server):
    with opened(browser, server.url, width=360) as page:
        page.get_by_role("button", name="Train now").click()
        expect(page.locator("#round-progress")).to_be_visible()
        expect(page.locator("#generations")).to_contain_text("Accepted: its codes find")
        expect(page.locator("#codebooks-note")).to_contain_text("generation 1 on the Poincaré disk")
        expect(page.locator(".disk .word")).to_have_count(64)
        expect(page.locator("#replay .stratum")).to_have_count(3)
        page.get_by_role("button", name="Roll back").click()
        expect(page.get_by_role("button", name="Use latest")).to_be_visible()
        assert server.status()["generation"] == 0
        page.locator("#replay .picture").first.click()
        page.get_by_label("Name of the watch").fill(name := "<img src=x onerror=alert(1)> & ?")
        page.get_by_role("button", name="Watch for this").click()
        expect(page.locator("#watches b")).to_have_text(name)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_asks_for_the_token(browser, state):
    with (
        running_daemon(state, "--stream", "demo", "--no-train", "--set", "token=letmein") as server,
        opened(browser, str(server.base_url).rstrip("/")) as page,
    ):
        for token, outcome in (("wrong", page.get_by_role("alert")), ("letmein", page.locator("#live img[src]"))):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
            expect(outcome).to_be_visible()


def test_a_page_of_another_origin_reads_and_changes_nothing(browser, server, tmp_path):
    server.delete("/v1/pin")
    before = server.status()
    with http_server(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as elsewhere:
        page = browser.new_page()
        page.goto(elsewhere)
        outcomes = page.evaluate(
            """url => Promise.allSettled([
                fetch(url + "/v1/status").then(reply => reply.json()),
                Object.assign(new Image(), {src: url + "/v1/thumbnails/1"}).decode(),
                fetch(url + "/v1/pin/0", {method: "PUT"}),
                fetch(url + "/v1/rounds", {method: "POST", mode: "no-cors"}),
            ]).then(all => all.map(one => one.status))""",
            server.url,
        )
        page.close()
    assert outcomes == ["rejected"] * 4
    wait_for(lambda: server.status()["training"] is None)  # an earlier test's roll-back leaves a refresh to do
    after = server.status()
    assert (after["generation"], after["rounds"]) == (before["generation"], before["rounds"])
