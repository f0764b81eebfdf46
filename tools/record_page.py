"""Takes the README's picture of the chat page, from a running `fresco serve --seed 1` with the demo model.

./run pixi run python tools/record_page.py http://127.0.0.1:8080 docs/page.png [light|dark] [WIDTH]
"""

import shutil
import sys

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

# The demo model writes no Markdown of itself, so this reply is dictated.
QUESTION = "How do I stream a reply?"
REPLY = """Set **`stream`**, on either route:

| route | stream |
|---|---|
| `/v1/chat/completions` | SSE |
| `/api/chat` | NDJSON |

```python
for chunk in client.chat("any", messages, stream=True):
    print(chunk.message.content, end="")
```
{{1}}"""
DICTATE = """
const [real, fill] = [fetch, arguments[0]];
window.fetch = (path, options) => {
  if (path !== "chat/completions") return real(path, options);
  window.fetch = real;
  return real(path, {...options, body: JSON.stringify({...JSON.parse(options.body), fill})});
};
"""


def main(url: str, out: str, theme: str = "light", width: str = "1000") -> None:
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--no-proxy-server"):
        options.add_argument(flag)
    options.add_experimental_option(
        "mobileEmulation", {"deviceMetrics": {"width": int(width), "height": 780, "pixelRatio": 1.5}}
    )
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:

        def press(selector: str, *keys: str) -> None:
            browser.find_elements("css selector", selector)[-1].send_keys(*keys)
            WebDriverWait(browser, 60).until_not(lambda _: browser.find_elements("css selector", "[aria-busy=true]"))

        features = [{"name": "prefers-color-scheme", "value": theme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.get(url)
        WebDriverWait(browser, 60).until(lambda _: browser.find_element("id", "model").get_attribute("textContent"))
        browser.execute_script(DICTATE, REPLY)
        press("#message", QUESTION, Keys.ENTER)
        press(".replay", Keys.LEFT)
        press("#message", "Tell me a story.", Keys.ENTER)
        press(".replay", Keys.HOME)
        browser.save_screenshot(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
