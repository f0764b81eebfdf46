"""The built-in page, in headless Chromium."""

import base64
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="chromedriver is not installed")

DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([Uint8Array.from(atob(arguments[0]), (c) => c.charCodeAt(0))], "a", {type: arguments[1]}));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""


class Page:
    """It is worked by the keyboard alone."""

    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return self.all(selector)[-1].get_property("textContent")

    def wait(self, condition):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def open(self, server):
        self.browser.get(server.url)
        self.wait(lambda: self.text("#model") or self.text("#status"))

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(30):
            if self.browser.switch_to.active_element == self.all(selector)[-1]:
                return
            self.press(Keys.TAB)
        pytest.fail(f"the keyboard does not reach {selector}")

    def ask(self, text):
        self.tab_to("#message")
        self.press(text, Keys.ENTER)
        self.wait(lambda: self.text("#send") == "Send")
        return self.text(".answer")


@pytest.fixture(scope="module")
def page():
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--no-proxy-server"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": {"width": 360, "height": 640}})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield Page(browser)


def test_a_conversation_and_its_replay(page, serve):
    server = serve("--seed", "1")
    page.open(server)
    page.ask("My name is Hana.")
    answer = page.ask("What is my name?")
    assert "Hana" in answer and page.text(".caption").endswith("tokens/s")
    page.tab_to(".replay")
    page.press(Keys.HOME)
    assert page.text(".caption") == "block 1, step 1" and page.all(".token")
    page.press(Keys.END)
    assert page.text(".answer") == answer and not page.all(".token")
    page.tab_to("#clear")
    page.press(Keys.ENTER)
    assert "Hana" not in page.ask("What is my name?")
    fetched = page.browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert fetched and all(url.startswith(server.url) for url in fetched)
    assert page.browser.get_log("browser") == []


def test_text_stays_text_and_fits_a_phone(page, serve):
    markup = "<script>document.title='run'</script><img src=x onerror=alert(1)>" + "w" * 80
    page.open(serve("--alias", markup, "--seed", "1"))
    # The demo model writes no markup of itself, so its replies are made to.
    page.browser.execute_script(
        "const real = fetch; window.fetch = (path, options) => real(path, {...options,"
        " body: JSON.stringify({...JSON.parse(options.body), fill: arguments[0] + '{{1}}'})})",
        markup,
    )
    assert page.ask(markup).startswith(markup)
    assert page.text(".question p") == page.text("#model") == markup
    page.tab_to(".replay")
    page.press(Keys.HOME)
    assert page.text(".answer").startswith(markup)
    assert not page.all("body script, body img") and page.browser.title == "fresco"
    widths = "return [document.documentElement, turns].map((each) => each.scrollWidth)"
    assert max(page.browser.execute_script(widths)) <= 360


def test_a_key_and_a_dropped_picture(page, serve):
    page.open(serve("--api-key", "secret", "--seed", "1"))
    assert "needs an API key" in page.text("#status")
    page.press("secret", Keys.TAB)
    page.wait(lambda: page.text("#model") == "demo-model")
    picture = base64.b64encode(Path("tests/parity/red-blue.png").read_bytes()).decode()
    page.browser.execute_script(DROP, picture, "application/pdf")
    assert "no PNG" in page.text("#status")
    page.browser.execute_script(DROP, picture, "image/png")
    page.wait(lambda: page.all("#attached img"))
    assert "red" in page.ask("Describe what you see.")


def test_escape_stops_a_reply_and_keeps_the_message(page, serve_probe):
    server = serve_probe("--max-denoising-steps", "1000000")
    page.open(server)
    page.press("Go on.", Keys.ENTER)
    page.wait(lambda: page.all(".unsettled"))
    page.press(Keys.ESCAPE)
    server.wait_until(lambda: server.metric("requests_running") == 0)
    assert page.all("#message")[0].get_property("value") == "Go on."
