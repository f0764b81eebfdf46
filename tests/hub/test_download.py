import json
import os
import resource
import subprocess
import threading
import time

import pytest
from support.stand_in_hub import files_in

PIECE = 64 << 20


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
    assert "Using mlx-community/toy\nDownloading mlx-community/toy at 5555555: 0.01 GB" in done.stderr
    assert "\nIt fits the " in done.stderr and "Downloading: 100%" in done.stderr
    assert files_in(store / "mlx-community/toy") == files_in("models/demo")
    hub.requests.clear()
    assert fresco("download", "toy").stdout == f"{store}/mlx-community/toy\n"
    assert hub.requests == []


def test_offline_asks_nobody(fresco, hub):
    assert "go online" in failure(fresco, "--offline")
    assert "go online" in failure(fresco, env={"HF_HUB_OFFLINE": "1"})
    assert "go online" in failure(fresco, env={"HF_HUB_OFFLINE": "", "TRANSFORMERS_OFFLINE": "yes"})
    assert hub.requests == []


def test_another_model_is_fetched_only_by_download(fresco, hub):
    hub.files["config.json"] = b'{"model_type": "bert"}'
    assert 'model_type is "bert"' in fresco.refusal("generate", "-m", "acme/toy", "-p", "a", code=1)
    assert hub.fetched() == []
    done = fresco("download", "acme/toy")
    assert done.returncode == 0 and "It will not run" in done.stderr


def test_too_large_for_the_disk(fresco, hub, store):
    hub.sizes["model.safetensors"] = 10**15
    done = fresco("download", "acme/toy")
    assert done.returncode == 1 and "1000000.00 GB are needed" in done.stderr
    assert hub.fetched() == [] and list(store.iterdir()) == []


def test_a_tensor_that_fresco_cannot_read_is_found_before_the_download(fresco, hub, store, tmp_path):
    hub.files["model.safetensors"] = hub.files["model.safetensors"].replace(b'"BF16"', b'"U16" ')
    (tmp_path / "tmp").mkdir()
    refusal = fresco.refusal("generate", "-m", "acme/toy", "-p", "a", code=1, env={"TMPDIR": str(tmp_path / "tmp")})
    assert "acme/toy/model.safetensors: tensor" in refusal and "is U16" in refusal
    assert hub.fetched() == [] and not store.exists() and list((tmp_path / "tmp").iterdir()) == []


def test_a_model_that_cannot_fit_is_fetched_only_by_download(fresco, hub, store):
    config = json.loads(hub.files["config.json"])
    config["text_config"]["max_position_embeddings"] = 1 << 24
    hub.files["config.json"] = json.dumps(config).encode()
    huge = ["-m", "acme/toy", "--ctx-size", str(1 << 24), "--parallel", "64", "--port", "0"]
    done = fresco("serve", *huge)
    assert done.returncode == 1 and "acme/toy does not fit the " in done.stderr
    assert hub.fetched() == [] and not store.exists()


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
    assert files_in(store / "acme/toy") == {} and "incomplete" in fresco("list").stdout
    hub.meddle, hub.requests = lambda request: False, []
    assert fresco("download", "acme/toy").returncode == 0
    assert hub.fetched() == [f"bytes={PIECE}-{(65 << 20) - 1}"]
    assert (store / "acme/toy/model.safetensors").read_bytes() == hub.files["model.safetensors"]


def test_two_at_once_make_one_copy(fresco, hub, store):
    waiting = threading.Event()
    hub.meddle = lambda request: request.path.endswith(".safetensors") and not waiting.wait(30)
    with fresco.start("download", "acme/toy", stderr=subprocess.DEVNULL) as first:
        while not hub.fetched():
            assert first.poll() is None
            time.sleep(0.01)
        with fresco.start("download", "acme/toy", stderr=subprocess.PIPE) as second:
            assert any(line.startswith(b"Waiting for another") for line in second.stderr)
            waiting.set()
            second.communicate()
    assert (first.returncode, second.returncode, len(hub.fetched())) == (0, 0, 1)
    assert files_in(store / "acme/toy") == files_in("models/demo")


def test_only_what_is_missing_is_fetched_again(fresco, hub, store):
    fresco("download", "acme/toy")
    (store / "acme/toy/tokenizer.json").write_bytes(b"")
    assert fresco("download", "acme/toy").returncode == 0
    assert (len(hub.fetched()), len(hub.fetched("tokenizer.json"))) == (1, 2)
    assert files_in(store / "acme/toy") == files_in("models/demo")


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
    assert len(hub.fetched()) == 3 and files_in(store / "acme/toy") == files_in("models/demo")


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
