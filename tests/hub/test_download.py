import os
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest

PIECE = 64 << 20


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def fetched(hub, name="model.safetensors"):
    return [headers["Range"] for path, headers in hub.requests if path.endswith(name)]


def on_weights(action):
    return lambda request: request.path.endswith(".safetensors") and (action(request) or True)


def failure(fresco, *args, **options):
    done = fresco("download", "acme/toy", *args, **options)
    assert (done.returncode, done.stdout) == (1, "")
    assert "incomplete" in fresco("list").stdout or fresco("list").stdout == ""
    return done.stderr.splitlines()[-1]


def test_a_bare_name_is_downloaded_once_and_runs(fresco, hub, store):
    done = fresco("generate", "-m", "toy", "-p", "What is 3 + 4?", "--seed", "1")
    assert "7" in done.stdout
    assert done.stderr.startswith("Using mlx-community/toy\nDownloading mlx-community/toy at 5555555: 0.01 GB")
    assert "\nIt fits the " in done.stderr and "Downloading: 100%" in done.stderr
    assert contents(store / "mlx-community/toy") == contents(Path("models/demo"))
    hub.requests.clear()
    assert fresco("download", "toy").stdout == f"{store}/mlx-community/toy\n"
    assert hub.requests == []


def test_offline_asks_nobody(fresco, hub):
    assert "go online" in failure(fresco, "--offline")
    assert "go online" in failure(fresco, env={"HF_HUB_OFFLINE": "1"})
    assert hub.requests == []


def test_a_gguf_file_is_chosen_by_its_quant(fresco, hub, store):
    hub.files = {"x-Q8_0.gguf": b"eight", "x-Q4_K_M.gguf": b"four", "mmproj-F16.gguf": b"eyes"}
    assert fresco("download", "acme/x:q8_0").stdout == f"{store}/acme/x/x-Q8_0.gguf\n"
    assert "give one of Q8_0, Q4_K_M" in fresco.refusal("download", "acme/x:Q2_K", code=1)
    assert fresco("download", "acme/y").stdout == f"{store}/acme/y/x-Q4_K_M.gguf\n"
    assert contents(store / "acme/y") == {"x-Q4_K_M.gguf": b"four"}


def test_another_model_is_fetched_only_by_download(fresco, hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    assert 'model_type is "bert"' in fresco.refusal("generate", "-m", "acme/toy", "-p", "a", code=1)
    assert fetched(hub) == []
    done = fresco("download", "acme/toy")
    assert done.returncode == 0 and "It will not run" in done.stderr


def test_too_large_for_the_machine_and_the_disk(fresco, hub):
    hub.sizes["model.safetensors"] = 10**15
    done = fresco("download", "acme/toy")
    assert "It does not fit" in done.stderr and "--quantize fp8 or the snapshot" in done.stderr
    assert done.returncode == 1 and "1000000.00 GB are needed" in done.stderr
    assert fetched(hub) == []


def test_a_disk_that_fills_up(fresco, hub):
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))}
    assert "needs 0.01 GB" in failure(fresco, **limit)
    assert fresco("download", "acme/toy").returncode == 0


def test_a_killed_download_resumes(fresco, hub, store):
    hub.files["model.safetensors"] = os.urandom(1 << 20) * 65
    held = threading.Event()
    hub.meddle = lambda request: request.headers["Range"] == f"bytes={PIECE}-{(65 << 20) - 1}" and held.wait(30)
    with fresco.start("download", "acme/toy", stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 30
        while [path.read_bytes() for path in store.glob("*/*/.partial/*.safetensors.*.pieces")] != [b"1\0"]:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert "being downloaded" in fresco.refusal("rm", "acme/toy", code=1)
        process.kill()
    held.set()
    assert contents(store / "acme/toy") == {} and "incomplete" in fresco("list").stdout
    hub.meddle, hub.requests = lambda request: False, []
    assert fresco("download", "acme/toy").returncode == 0
    assert fetched(hub) == [f"bytes={PIECE}-{(65 << 20) - 1}"]
    assert (store / "acme/toy/model.safetensors").read_bytes() == hub.files["model.safetensors"]


def test_two_at_once_make_one_copy(fresco, hub, store):
    waiting = threading.Event()
    hub.meddle = lambda request: request.path.endswith(".safetensors") and not waiting.wait(30)
    with fresco.start("download", "acme/toy", stderr=subprocess.DEVNULL) as first:
        while not fetched(hub):
            assert first.poll() is None
            time.sleep(0.01)
        with fresco.start("download", "acme/toy", stderr=subprocess.PIPE) as second:
            assert any(line.startswith(b"Waiting for another") for line in second.stderr)
            waiting.set()
            second.communicate()
    assert (first.returncode, second.returncode, len(fetched(hub))) == (0, 0, 1)
    assert contents(store / "acme/toy") == contents(Path("models/demo"))


def test_only_what_is_missing_is_fetched_again(fresco, hub, store):
    fresco("download", "acme/toy")
    (store / "acme/toy/tokenizer.json").write_bytes(b"")
    assert fresco("download", "acme/toy").returncode == 0
    assert (len(fetched(hub)), len(fetched(hub, "tokenizer.json"))) == (1, 2)
    assert contents(store / "acme/toy") == contents(Path("models/demo"))


@pytest.mark.parametrize(
    ("status", "headers", "words", "tries"),
    [
        (401, {}, "is private or does not exist", 1),
        (401, {"X_Error_Code": "GatedRepo"}, "accept its terms", 1),
        (404, {}, "was not found", 1),
        (429, {"RateLimit": '"api";r=0;t=0'}, "too often", 5),
        (429, {"Retry_After": "3600"}, "too often", 1),
        (503, {"Retry_After": "0"}, "try again later", 5),
    ],
)
def test_refusals(fresco, hub, store, status, headers, words, tries):
    hub.meddle = lambda request: request.answer(status, b"no", **headers) or True
    assert words in failure(fresco)
    assert len(hub.requests) == tries and not store.exists()


def test_a_body_that_breaks_off_is_continued(fresco, hub, store):
    hub.meddle = on_weights(lambda r: r.answer(206, r.wanted()[:4_000_000], len(r.wanted()), Retry_After=0))
    assert fresco("download", "acme/toy").returncode == 0
    assert len(fetched(hub)) == 3 and contents(store / "acme/toy") == contents(Path("models/demo"))


def test_a_body_that_is_always_short(fresco, hub):
    hub.meddle = on_weights(lambda request: request.answer(200, hub.files["model.safetensors"][:1000], Retry_After=0))
    assert "broke off model.safetensors after 1000 bytes" in failure(fresco)


def test_wrong_bytes_are_discarded(fresco, hub, store):
    hub.meddle = on_weights(lambda request: request.answer(206, request.wanted()[::-1]))
    assert "other bytes than its hash says" in failure(fresco)
    assert list(store.rglob("*.safetensors*")) == []
    hub.meddle = lambda request: False
    assert fresco("download", "acme/toy").returncode == 0


def test_a_name_that_leaves_the_folder(fresco, hub, home):
    hub.files["../../../model.safetensors"] = b"outside"
    assert "within the model's own folder" in failure(fresco)
    assert list(home.iterdir()) == []


def test_the_token_goes_to_the_hub_alone(fresco, hub, make_hub):
    other = make_hub()
    hub.meddle = on_weights(lambda request: request.answer(302, Location=other.url + request.path))
    assert fresco("download", "acme/toy", env={"HF_TOKEN": "secret\n"}).returncode == 0
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer secret"}
    assert [headers["Authorization"] for _, headers in other.requests] == [None]
    assert "HF_TOKEN" in fresco.refusal("download", "acme/other", env={"HF_TOKEN": "a\r\nb"}, code=2)
