"""tools/fetch_test_data.py against stand-ins for the hub and for GitHub, which serve the project's small models."""

import io
import json
import lzma
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

DEMO, PROBE = Path("models/demo"), Path("tests/parity/probe-model")
PINNED_FILE = re.compile(r"/([\w.-]+)/[\w.-]+/(?:resolve|raw)/[0-9a-f]{40}/(?:models/)?([\w.-]+)")


def suite_archive():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        files.add(DEMO, "Suite-1", recursive=False)
        files.add(DEMO / "config.json", "Suite-1/tests/draft4/type.json")
    return archive.getvalue()


@pytest.fixture
def files_host(make_hub):
    """Has Google's checkpoint in shards, every other one as a single file, and any other text under its own name."""

    def answer(request):
        if re.search(r"/archive/[0-9a-f]{40}\.tar\.gz$", request.path):
            return request.answer(200, suite_archive())
        owner, name = PINNED_FILE.fullmatch(request.path).groups()
        path = (PROBE if owner == "google" else DEMO) / name
        if not path.exists():
            return request.answer(404) if "safetensors" in name else request.answer(200, name.encode())
        if "Range" not in request.headers:
            return request.answer(200, path.read_bytes())
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        return request.answer(206, path.read_bytes()[first : last + 1])

    host = make_hub()
    host.meddle = answer
    return host


@pytest.fixture
def fetch(hub, files_host, tmp_path, monkeypatch):
    """The hub redirects to another host, as the real one does."""
    hub.meddle = lambda request: request.answer(302, Location=files_host.url + request.path)
    monkeypatch.setenv("HF_TOKEN", "hf_secret")

    def run(*parts):
        options = ["--github", files_host.url, "--only", *parts]
        command = [sys.executable, "tools/fetch_test_data.py", tmp_path / "test data", *options]
        return subprocess.run(command, capture_output=True, text=True)

    return run


def value_of(variable, done):
    script = f'{done.stdout}printf %s "${variable}"'
    return Path(subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout)


def test_it_writes_what_the_tests_read(fetch, hub, files_host):
    done = fetch("data", "suite")
    assert done.returncode == 0, done.stderr
    assert (value_of("FRESCO_SCHEMA_SUITE", done) / "tests/draft4/type.json").exists()
    formats = value_of("FRESCO_TEST_DATA", done) / "formats"
    tokenizer = lzma.decompress((formats / "tokenizer/tokenizer.json.xz").read_bytes())
    assert tokenizer == (PROBE / "tokenizer.json").read_bytes()
    assert (formats / "tokenizer/ggml-vocab-gemma-4.gguf.out").read_text() == "ggml-vocab-gemma-4.gguf.out"

    sharded = [line.split("\t")[0] for line in (formats / "google/tensors.tsv").read_text().splitlines()[1:]]
    assert sorted(sharded) == sorted(json.loads((PROBE / "model.safetensors.index.json").read_text())["weight_map"])
    assert "\nmodel.decoder.embed_tokens.weight\tBF16\t1024,128\n" in (formats / "mlx-4bit/tensors.tsv").read_text()

    assert all("Range" in headers for path, headers in files_host.requests if path.endswith(".safetensors"))
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer hf_secret"}
    assert not any("Authorization" in headers for _, headers in files_host.requests)


def test_a_part_that_fails_is_named_and_the_next_still_comes(fetch, hub):
    hub.meddle = lambda request: request.answer(401)
    done = fetch("data", "suite")
    assert done.returncode == 1
    assert re.fullmatch(r"data: \S+/config.json answered 401; .*HF_TOKEN\n", done.stderr)
    assert "FRESCO_SCHEMA_SUITE" in done.stdout and "FRESCO_TEST_DATA" not in done.stdout


def test_it_does_not_take_whole_weights_from_a_mirror_without_ranges(fetch, hub):
    redirect = hub.meddle
    hub.meddle = lambda request: request.answer(200, b"weights") if "Range" in request.headers else redirect(request)
    done = fetch("data")
    assert done.returncode == 1 and "ignores ranges" in done.stderr
