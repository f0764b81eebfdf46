"""The built-in page, in headless Chromium."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.color import Color
from selenium.webdriver.support.wait import WebDriverWait
from support.adapters import PROBE_ADAPTER

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="chromedriver is not installed")

PRECEDES = 2  # the bit of compareDocumentPosition
DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([Uint8Array.from(atob(arguments[0]), (c) => c.charCodeAt(0))], "a", {type: arguments[1]}));
document.body.dispatchEvent(new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""

# Records each chat request, and adds the fields in `forced` to it.
INTERCEPT = """
const real = fetch;
Object.assign(window, {forced: {}, requests: []});
window.fetch = (path, options) => {
  if (path !== "chat/completions") return real(path, options);
  requests.push(JSON.parse(options.body));
  return real(path, {...options, body: JSON.stringify({...requests.at(-1), ...forced})});
};
"""
# Where each character of the answer is on the screen.
PLACES = """
const walker = document.createTreeWalker([...document.querySelectorAll(".answer")].at(-1), NodeFilter.SHOW_TEXT);
const [range, places] = [new Range(), []];
while (walker.nextNode()) {
  for (let at = 0; at < walker.currentNode.length; ++at) {
    range.setStart(walker.currentNode, at);
    range.setEnd(walker.currentNode, at + 1);
    const {x, y} = range.getBoundingClientRect();
    if (range.toString().trim()) places.push(x, y);
  }
}
return places;
"""
CODE = "\n".join(f"\tif (a < {number}) mix(**lime**, sand, water, pigment, patience);" for number in range(8))
DOCUMENT = f"""## Pigments

1. Grind **well**.
2. Mix with `lime`.

| name | kg |
|---|--:|
| ochre | 7 |
| umber | 120 |

```c
{CODE}
```

That is all."""


class Page:
    """It is worked by the keyboard alone."""

    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def text(self, selector):
        return self.texts(selector)[-1]

    def wait(self, condition):
        WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def open(self, server):
        self.browser.get("about:blank")
        # A later server may get the port, and so the storage, of an earlier one.
        self.browser.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": server.url, "storageTypes": "all"})
        self.browser.get_log("browser")
        self.browser.get(server.url)
        self.await_start()

    def reload(self):
        self.browser.refresh()
        self.await_start()

    def await_start(self):
        self.wait(lambda: self.text("#model") or self.text("#status"))
        self.browser.execute_script(INTERCEPT)
        self.settle()

    def settle(self):
        self.wait(lambda: not self.all("[aria-busy=true]"))

    def force(self, **fields):
        self.browser.execute_script("forced = arguments[0]", fields)

    def dictate(self, reply):
        """Has the echo model write this, over as many canvases as it takes."""
        self.force(prediction={"content": reply + "<END>"}, stop="<END>", temperature=0, seed=1)

    def last_request(self):
        return self.browser.execute_script("return requests.at(-1)")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
        return self.browser.execute_script(script, selector)

    def press(self, *keys, holding=None):
        chain = ActionChains(self.browser)
        (chain.key_down(holding).send_keys(*keys).key_up(holding) if holding else chain.send_keys(*keys)).perform()

    def use(self, selector, *keys, index=-1):
        self.tab_to(selector, index)
        self.press(*(keys or [Keys.ENTER]))
        self.settle()

    def retype(self, text):
        """Replaces the text of the editor that has the focus."""
        self.press("a", holding=Keys.CONTROL)
        self.press(text, Keys.ENTER)
        self.settle()

    def tab_to(self, selector, index=-1):
        """Goes there with Tab, or with Shift-Tab if it lies before the focus."""
        target = self.all(selector)[index]
        for _ in range(30):
            place = self.browser.execute_script(
                "return document.activeElement.compareDocumentPosition(arguments[0])", target
            )
            if place == 0:
                return
            self.press(Keys.TAB, holding=Keys.SHIFT if place & PRECEDES else None)
        pytest.fail(f"the keyboard does not reach {selector}")

    def ask(self, text):
        self.use("#message", text, Keys.ENTER)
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
    page.use(".replay", Keys.HOME)
    assert page.text(".caption") == "block 1, step 1" and page.all(".token")
    page.use(".replay", Keys.END)
    assert page.text(".answer") == answer and not page.all(".token")
    page.use("#clear")
    page.wait(lambda: not page.all("article"))
    assert "Hana" not in page.ask("What is my name?")
    fetched = page.browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert fetched and all(url.startswith(server.url) for url in fetched)
    assert page.browser.get_log("browser") == []


def test_text_stays_text_and_fits_a_phone(page, serve):
    markup = "<script>document.title='run'</script><img src=x onerror=alert(1)>" + "w" * 80
    page.open(serve("--alias", markup, "--seed", "1"))
    # The demo model writes no markup of itself, so its replies are made to.
    page.force(fill=markup + "{{1}}")
    assert page.ask(markup).startswith(markup)
    assert page.text(".question p") == page.text("#model") == markup
    page.use(".replay", Keys.HOME)
    assert page.text(".answer").startswith(markup)
    assert not page.all("body script, body img") and page.browser.title == "fresco"
    widths = "return [document.documentElement, scroller].map((each) => each.scrollWidth)"
    assert max(page.browser.execute_script(widths)) <= 360


def test_markdown_over_two_canvases_stands_still_as_it_settles(page, echo):
    page.open(echo)
    page.dictate(DOCUMENT)
    page.ask("Go.")
    assert page.texts(".answer :is(h2, strong, p code)") == ["Pigments", "well", "lime"]
    assert page.texts(".answer :is(th, td)") == ["name", "kg", "ochre", "7", "umber", "120"]
    assert len(page.all(".answer ol li")) == 2 and page.all("td")[-1].value_of_css_property("text-align") == "right"
    assert page.texts("pre") == [CODE] and "monospace" in page.all("pre")[0].value_of_css_property("font-family")
    assert page.browser.execute_script("return scroller.scrollWidth") <= 360

    page.use(".replay", Keys.HOME)
    begun = page.text("pre")
    assert begun and begun != CODE and CODE.startswith(begun) and page.all("pre .token") and page.all("td .token")
    page.use(".replay", Keys.END)
    settled = page.browser.execute_script(PLACES)
    page.use(".replay", Keys.LEFT)
    assert not page.text(".caption").startswith("block 1,") and page.all("pre .token") and not page.all("td .token")
    assert page.browser.execute_script(PLACES) == pytest.approx(settled, abs=1.5)

    page.use(".copy-code")
    page.tab_to("#message")
    page.press("v", holding=Keys.CONTROL)
    assert page.all("#message")[0].get_property("value") == CODE
    assert page.browser.get_log("browser") == []


def test_a_reply_runs_no_script_and_loads_no_image(page, echo):
    page.open(echo)
    page.dictate(
        f"<img src=x onerror=alert(1)>\n\na <b>b</b> ![plan]({echo.url}/plan.png) [c](javascript:alert(1))"
        " [d](data:text/html,e) <javascript:f>"
    )
    answer = page.ask("Go.")
    assert (
        answer
        == "<img src=x onerror=alert(1)>a <b>b</b> plan c (javascript:alert(1)) d (data:text/html,e) javascript:f"
    )
    for place in (Keys.END, Keys.HOME):
        page.use(".replay", place)
        assert [link.get_attribute("href") for link in page.all("main a")] == [f"{echo.url}/plan.png"]
        assert not page.all("main :is(img, b, script)")
    fetched = page.browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
    assert not any("plan.png" in url for url in fetched) and page.browser.get_log("browser") == []


def test_conversations_are_kept_listed_exported_and_deleted(page, serve, fresco, tmp_path):
    page.open(serve("--seed", "1"))
    page.ask("Hello!")
    page.use("#clear")
    page.wait(lambda: not page.all("article"))
    greeting = page.ask("My name is Hana.")
    page.reload()
    assert page.texts(".question p, .answer") == ["My name is Hana.", greeting]
    answer = page.ask("What is my name?")
    assert "Hana" in answer and page.texts("nav a") == ["My name is Hana.", "Hello!"]

    page.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.use("#show-chats")
    page.use(".export", index=0)
    exported = tmp_path / "My name is Hana.json"
    page.wait(exported.exists)
    turns = zip(["user", "assistant"] * 2, ["My name is Hana.", greeting, "What is my name?", answer], strict=True)
    assert json.loads(exported.read_text()) == [{"role": role, "content": content} for role, content in turns]
    assert "Hana" in fresco("chat", "-s", "1", stdin=f"/load {exported}\n/retry\n".encode()).stdout

    page.tab_to(".delete", 0)
    page.press(Keys.ENTER)
    page.browser.switch_to.alert.accept()
    page.wait(lambda: page.texts("nav a") == ["Hello!"])
    page.reload()
    page.use("#show-chats")
    page.use("nav a")
    page.wait(lambda: page.texts(".question p") == ["Hello!"])
    assert page.texts("nav a") == ["Hello!"]


def test_two_tabs_never_overwrite_each_other(page, serve):
    page.open(serve("--seed", "1"))
    page.ask("Hello!")
    first, address = page.browser.current_window_handle, page.browser.current_url
    page.browser.switch_to.new_window("tab")
    page.browser.get(address)
    page.await_start()
    page.ask("Who are you?")
    page.browser.close()
    page.browser.switch_to.window(first)
    page.ask("Count to 5.")
    assert page.browser.current_url != address and len(page.all("nav a")) == 2
    page.browser.get(address)
    page.wait(lambda: page.texts(".question p") == ["Hello!", "Who are you?"])


def test_edit_regenerate_and_continue(page, echo):
    page.open(echo)
    page.dictate("One")
    page.ask("First.")
    page.dictate(" and more.")
    page.use(".continue")
    assert page.texts(".answer") == ["One and more."] and page.last_request()["continue_final_message"]
    page.dictate("Two")
    page.ask("Second.")
    page.force(temperature=-1)
    page.use(".regenerate")
    assert "temperature" in page.text("#status") and page.text(".answer") == "Two"
    page.dictate("Three")
    page.use(".regenerate")
    assert page.texts(".answer") == ["One and more.", "Three"]
    page.use(".reply .edit")
    page.retype("*Four*")
    page.use(".question .edit")
    assert page.texts(".answer em") == ["Four"]
    page.retype("Other.")
    assert [message["content"] for message in page.last_request()["messages"]] == ["First.", "One and more.", "Other."]
    page.use(".question .edit", index=0)
    page.retype("Anew.")
    assert page.texts(".question p") == ["Anew."] and page.texts("nav a") == ["Anew.", "First."]


def test_settings_reach_the_server_and_outlive_a_reload(page, serve):
    page.open(serve("--seed", "1"))
    page.use("#think", " ")
    page.use("#show-settings")
    for field, keys in {"#system": "Be brief.", "#mode": "a", "#steps": "7", "#temperature": "0.25"}.items():
        page.use(field, keys)
    page.use("#close-settings")
    page.ask("Hello!")
    page.reload()
    page.ask("Hello!")
    request = page.last_request()
    assert request["messages"][0] == {"role": "system", "content": "Be brief."} and page.texts(".thought")[0]
    wanted = {"enable_thinking": True, "mode": "autoregressive", "max_denoising_steps": 7, "temperature": 0.25}
    assert wanted.items() <= request.items() and page.browser.get_log("browser") == []


def test_the_adapter_setting_picks_an_adapter(page, serve_probe):
    page.open(serve_probe("--lora", f"tuned={PROBE_ADAPTER}", "--seed", "1", "-n", "16", "--max-denoising-steps", "2"))

    def reply_with(keys):
        page.use("#clear")
        page.wait(lambda: not page.all("article"))
        page.use("#show-settings")
        page.use("#adapter", keys)
        page.use("#close-settings")
        return page.ask("Hello!")

    base, tuned, base_again = (reply_with(keys) for keys in (Keys.HOME, Keys.END, Keys.HOME))
    assert page.texts("#adapter option") == ["None", "tuned"] and base == base_again != tuned


def test_it_follows_the_systems_theme(page, demo):
    page.open(demo)
    for theme, is_dark in (("dark", True), ("light", False)):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        paper, ink = (
            Color.from_string(page.all("body")[0].value_of_css_property(name)) for name in ("background-color", "color")
        )
        assert (paper.green < 64 and ink.green > 192) if is_dark else (paper.green > 192 and ink.green < 64)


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
    page.reload()
    assert "needs an API key" in page.text("#status") and page.all("#key")[0].get_property("value") == ""
    assert page.all(".question img") and "red" in page.text(".answer")


def test_escape_stops_a_reply_and_keeps_the_message(page, serve_probe):
    server = serve_probe("--max-denoising-steps", "1000000")
    page.open(server)
    page.press("Go on.", Keys.ENTER)
    page.wait(lambda: page.all(".unsettled"))
    page.press(Keys.ESCAPE)
    server.wait_until(lambda: server.metric("requests_running") == 0)
    page.settle()
    assert not page.all("nav a")
    assert page.all("#message")[0].get_property("value") == "Go on."
