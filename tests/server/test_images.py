import base64
import http.server
import io
import json
import os
import threading

import pytest
from PIL import Image

COLOURS = {"red": (220, 30, 30), "blue": (40, 60, 220)}


def two_colours(kind="PNG"):
    picture = Image.new("RGB", (320, 240), COLOURS["red"])
    picture.paste(COLOURS["blue"], (160, 0, 320, 240))
    file = io.BytesIO()
    picture.save(file, kind)
    return file.getvalue()


def data_url(file):
    return "data:image/png;base64," + base64.b64encode(file).decode()


def showing(*urls, **fields):
    parts = [{"type": "image_url", "image_url": {"url": url} | fields} for url in urls]
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "Describe what you see."}]}]


def refusal(server, *urls):
    reply = server.ask(messages=showing(*urls))
    assert reply.status == 400 and reply.json["error"]["param"].startswith("messages[0].content[")
    return reply.json["error"]["message"]


@pytest.fixture
def stand_in():
    """A web server on loopback, which records what is asked of it."""
    release = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path)
            targets = {"/moved": "/picture", "/away": f"http://localhost:{site.server_port}/picture", "/loop": "/loop"}
            if self.path == "/stall":
                release.wait()
                return
            self.send_response(302 if self.path in targets else 200 if self.path == "/picture" else 404)
            if self.path in targets:
                self.send_header("Location", targets[self.path])
            self.end_headers()
            self.wfile.write(two_colours() if self.path == "/picture" else b"")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.asked, site.url = [], f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        yield site
        release.set()
        site.shutdown()


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF"])
def test_the_demo_names_both_colours(demo, kind):
    reply = demo.client.chat.completions.create(model="any", messages=showing(data_url(two_colours(kind))), seed=1)
    assert "red" in reply.choices[0].message.content.split("blue")[0] and "blue" in reply.choices[0].message.content


def test_budgets(serve):
    def soft_tokens(server, **fields):
        body = {"messages": showing(data_url(two_colours()), **fields)}
        return server.post("/apply-template", body).json["prompt"].count("<|image|>")

    assert soft_tokens(serve()) == 63
    larger = serve("--image-tokens", "280")
    assert [soft_tokens(larger, detail=detail) for detail in ("low", "auto", "high")] == [63, 266, 540]


def test_limits_and_bad_images(serve):
    server, good = serve("--max-images", "2", "--max-image-payload-size", "2000"), data_url(two_colours())
    assert server.ask(messages=showing(good, good), max_tokens=1).status == 200
    assert "--max-images" in refusal(server, good, good, good)
    assert "--max-image-payload-size" in refusal(server, data_url(two_colours() + bytes(2000)))
    assert "content[1].image_url is cut or damaged" in refusal(server, good, data_url(two_colours()[:200]))
    assert "is empty" in refusal(server, data_url(b""))
    assert "base64" in refusal(server, good[:40] + "!")


def test_without_a_vision_tower(serve, model):
    for server in (serve("--no-vision"), serve(env={"LLAMA_ARG_NO_VISION": "1"})):
        assert "no vision tower" in refusal(server, data_url(two_colours()))
    weights = model / "model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"vision_tower", b"absent_tower"))
    server = serve("-m", model)
    assert "no vision tower" in refusal(server, data_url(two_colours())) and server.ask().status == 200


def test_nothing_is_fetched_or_opened_by_default(demo, stand_in, tmp_path):
    os.mkfifo(tmp_path / "picture.png")  # opening it would never return
    assert "--allow-image-host" in refusal(demo, f"{stand_in.url}/picture")
    for place in (f"file://{tmp_path}/picture.png", f"{tmp_path}/picture.png"):
        assert "data:" in refusal(demo, place)
    assert stand_in.asked == []


def test_an_allowed_host(serve, stand_in):
    server = serve("--allow-image-host", "127.0.0.1", "--timeout", "2")
    for path in ("picture", "moved"):
        assert "blue" in json.dumps(server.ask(messages=showing(f"{stand_in.url}/{path}")).json)
    assert "status 404" in refusal(server, f"{stand_in.url}/missing")
    assert "too often" in refusal(server, f"{stand_in.url}/loop")
    assert "Timeout" in refusal(server, f"{stand_in.url}/stall")

    stand_in.asked.clear()
    assert "another host" in refusal(server, f"{stand_in.url}/away")
    assert "not allowed" in refusal(server, f"http://127.0.0.1@localhost:{stand_in.server_port}/picture")
    assert "not allowed" in refusal(serve("--allow-image-host", "127.0.0.1:1"), f"{stand_in.url}/picture")
    assert stand_in.asked == ["/away"]

    small = serve("--allow-image-host", f"127.0.0.1:{stand_in.server_port}", "--max-image-payload-size", "100")
    assert "over 100 bytes" in refusal(small, f"{stand_in.url}/picture")


@pytest.mark.slow
def test_179_megapixels_are_served(demo):
    file = io.BytesIO()
    Image.new("1", (13379, 13379)).save(file, "PNG")
    assert demo.ask(messages=showing(data_url(file.getvalue())), max_tokens=1).status == 200
    print(f"\npeak {demo.status('VmHWM')} kB")
