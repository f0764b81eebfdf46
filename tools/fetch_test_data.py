#!/usr/bin/env python3
"""Fetches or rebuilds the test data that is not part of the project, and prints the variables that name it.

  data     FRESCO_TEST_DATA: the real tokenizer with llama.cpp's test vectors, and the configs and tensor lists of
           four published checkpoints. It reads only the headers of their weight files.
  suite    FRESCO_SCHEMA_SUITE: the JSON-Schema-Test-Suite.
  layouts  FRESCO_TEST_LAYOUTS: the demo model in each published layout, written by tools/layouts/run. That installs
           PyTorch and each format's own library.

Every source is pinned to a commit. HF_ENDPOINT and HF_TOKEN are honoured. Some test data has no pinned public source,
and the tests that need it stay skipped.
"""

import argparse
import http.client
import io
import json
import lzma
import os
import shlex
import struct
import subprocess
import sys
import tarfile
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT_SECONDS = 60
# A safetensors file starts with the length of its JSON header.
HEADER_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Source:
    repository: str
    commit: str


GOOGLE = Source("google/diffusiongemma-26B-A4B-it", "f7f5b7f5fa82ffc52addd066915886d497f5517b")
# By the folder in which tests look for each.
CHECKPOINTS = {
    "google": GOOGLE,
    "mlx-4bit": Source("mlx-community/diffusiongemma-26B-A4B-it-4bit", "a7a81407613811e8ba63af92ac0d852b809e191f"),
    "fp8-dynamic": Source("RedHatAI/diffusiongemma-26B-A4B-it-FP8-dynamic", "3b3dae4697494da5a290e9c0461954449e76c4f5"),
    "nvfp4-nvidia": Source("nvidia/diffusiongemma-26B-A4B-it-NVFP4", "ec4ff3df205028f4e81c954c2227f9312b3ec2ea"),
}
GOOGLE_SETTINGS = ("generation_config.json", "processor_config.json", "tokenizer_config.json")
TOKENIZER_VECTORS = {
    "ggml-vocab-gemma-4.gguf.inp": Source("ggml-org/llama.cpp", "5bdd054f217bb93f0715d4eadc0424aff26e5537"),
    "ggml-vocab-gemma-4.gguf.out": Source("ggml-org/llama.cpp", "13d6d25daf08e8ba4e5cf646eec590f015c51434"),
}
SUITE = Source("json-schema-org/JSON-Schema-Test-Suite", "44401e0c046704b476ec9d2e2fccdaee618f259d")


class FetchError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def download(url: str, token: str = "", part: range | None = None) -> bytes:
    request = urllib.request.Request(url)
    if token:
        # The hub redirects large files to other hosts, which must not see the token.
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    if part:
        request.add_header("Range", f"bytes={part.start}-{part.stop - 1}")
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            if part and response.status != http.HTTPStatus.PARTIAL_CONTENT:
                raise FetchError(f"{url} ignores ranges, and would send all of the weights; use another HF_ENDPOINT")
            return response.read()
    except urllib.error.HTTPError as error:
        is_refused = error.code in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)
        remedy = "accept the model's terms on the hub, and set HF_TOKEN" if is_refused else "try again later"
        raise FetchError(f"{url} answered {error.code}; {remedy}", error.code) from error
    except (OSError, http.client.HTTPException) as error:
        raise FetchError(f"cannot fetch {url} ({error}); check the network") from error


def hub_file(source: Source, name: str, part: range | None = None) -> bytes:
    endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    return download(f"{endpoint}/{source.repository}/resolve/{source.commit}/{name}", token, part)


def shards_of(source: Source) -> list[str]:
    try:
        index = json.loads(hub_file(source, "model.safetensors.index.json"))
    except FetchError as error:
        if error.status != http.HTTPStatus.NOT_FOUND:
            raise
        return ["model.safetensors"]
    return sorted(set(index["weight_map"].values()))


def tensor_list(source: Source) -> bytes:
    """The name, type and shape of each tensor, as tab-separated values."""
    lines = ["name\tdtype\tshape\n"]
    start = HEADER_LENGTH.size
    for shard in shards_of(source):
        (length,) = HEADER_LENGTH.unpack(hub_file(source, shard, range(start)))
        header = json.loads(hub_file(source, shard, range(start, start + length)))
        header.pop("__metadata__", None)
        for name, tensor in header.items():
            shape = ",".join(map(str, tensor["shape"]))
            lines.append(f"{name}\t{tensor['dtype']}\t{shape}\n")
    return "".join(lines).encode()


def save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    print(f"Wrote {path}", file=sys.stderr)


def fetch_data(folder: Path, github: str) -> Path:
    formats = folder / "formats"
    for layout, source in CHECKPOINTS.items():
        save(formats / layout / "config.json", hub_file(source, "config.json"))
        save(formats / layout / "tensors.tsv", tensor_list(source))
    for name in GOOGLE_SETTINGS:
        save(formats / "google" / name, hub_file(GOOGLE, name))
    save(formats / "tokenizer/tokenizer.json.xz", lzma.compress(hub_file(GOOGLE, "tokenizer.json"), preset=1))
    for name, source in TOKENIZER_VECTORS.items():
        save(formats / "tokenizer" / name, download(f"{github}/{source.repository}/raw/{source.commit}/models/{name}"))
    return folder


def fetch_suite(folder: Path, github: str) -> Path:
    archive = download(f"{github}/{SUITE.repository}/archive/{SUITE.commit}.tar.gz")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        return folder / files.getnames()[0]


def build_layouts(folder: Path, _github: str) -> Path:
    layouts = folder / "layouts"
    if subprocess.run([ROOT / "tools/layouts/run", layouts], stdout=sys.stderr).returncode != 0:
        raise FetchError("tools/layouts/run failed; its messages are above")
    return layouts


PARTS = {
    "data": ("FRESCO_TEST_DATA", fetch_data),
    "suite": ("FRESCO_SCHEMA_SUITE", fetch_suite),
    "layouts": ("FRESCO_TEST_LAYOUTS", build_layouts),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=ROOT / "build/test-data", help="default: build/test-data"
    )
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--github", default="https://github.com", help="the address of GitHub, or of a mirror")
    options = parser.parse_args()

    status = 0
    for part in options.only:
        variable, make = PARTS[part]
        try:
            place = make(options.folder.resolve(), options.github.rstrip("/"))
        except (FetchError, OSError) as error:
            print(f"{part}: {error}", file=sys.stderr)
            status = 1
        else:
            print(f"export {variable}={shlex.quote(str(place))}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
