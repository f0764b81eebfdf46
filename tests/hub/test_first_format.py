"""What release bc98f21 wrote: a store with a lock file and no record, and `quantize`'s output."""

import hashlib
import json
import os
import shutil
import tarfile
from statistics import median

import pytest
from support.stand_in_hub import files_in, gguf


def write_download(folder, files, pieces=None):
    """`pieces` are the files that were on their way, each in one piece that had come."""
    folder.mkdir(parents=True)
    (folder / ".lock").touch()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    for name, data in (pieces or {}).items():
        partial = folder / ".partial" / f"{name}.{hashlib.sha256(data).hexdigest()}"
        partial.parent.mkdir(exist_ok=True)
        partial.write_bytes(data)
        partial.with_name(partial.name + ".pieces").write_text("1")
    return folder


@pytest.mark.parametrize("model", ["models/demo", "tests/parity/probe-model"])
def test_a_snapshot_lists_loads_and_goes_alone(fresco, store, model):
    folder = write_download(store / "acme/toy", files_in(model))
    assert fresco("list").stdout.split()[0::3] == ["acme/toy", "fresco"]
    assert fresco.first_step("acme/toy") == fresco.first_step(model)
    assert fresco("download", "acme/toy").stdout == f"{folder}\n"

    own = ["adapter_model.safetensors", "model-tuned.safetensors", "notes.md", "toy-Q8_0.gguf"]
    for name in own:
        (folder / name).write_bytes(b"mine")
    assert fresco("rm", "acme/toy").stdout.endswith(f"Left in {folder}: {', '.join(own)}\n")
    assert list(files_in(folder).values()) == [b"mine"] * len(own)


def test_gguf_files_list_and_go_alone(fresco, store):
    own = {"config.json": b"{}", "mine.gguf": gguf(), "x-lora-F16.gguf": gguf()}
    downloaded = {"x-Q4_K_M.gguf": gguf(), "x-UD-Q4_K_XL.gguf": gguf()}
    folder = write_download(store / "acme/x", downloaded | own, {"x-Q8_0.gguf": gguf()})
    assert [line.split()[0] for line in fresco("list").stdout.splitlines() if "incomplete" in line] == ["acme/x:Q8_0"]
    assert fresco("download", "acme/x:Q4_K_XL").stdout == f"{folder}/x-UD-Q4_K_XL.gguf\n"
    assert fresco("rm", "acme/x:Q8_0").returncode == 0 and files_in(folder) == downloaded | own
    assert fresco("rm", "acme/x").returncode == 0 and sorted(os.listdir(folder)) == list(own)


def test_gguf_files_of_two_models_must_be_named(fresco, store):
    folder = write_download(store / "acme/x", {"x-Q4_K_M.gguf": gguf(), "tuned-Q8_0.gguf": gguf()})
    assert "give one of Q8_0, Q4_K_M" in fresco.refusal("rm", "acme/x", code=1)
    assert fresco("rm", "acme/x:Q4_K_M").returncode == 0 and list(files_in(folder)) == ["tuned-Q8_0.gguf"]


@pytest.mark.parametrize("pieces", [{}, {"model.safetensors": b"half"}], ids=["disk full", "interrupted"])
def test_an_unfinished_download_goes(fresco, store, pieces):
    (write_download(store / "acme/toy", {}, pieces) / ".partial").mkdir(exist_ok=True)
    assert "incomplete" in fresco("list").stdout
    assert fresco("rm", "acme/toy").returncode == 0 and list(store.iterdir()) == []


def test_an_unfinished_download_is_resumed(fresco, hub, store):
    folder = write_download(store / "acme/toy", {}, {"model.safetensors": hub.files["model.safetensors"]})
    assert fresco("download", "acme/toy").returncode == 0
    assert hub.fetched() == [] and files_in(folder) == files_in("models/demo")


def test_old_pieces_beside_a_whole_snapshot_are_cleared(fresco, store):
    folder = write_download(store / "acme/toy", files_in("models/demo"), {"model.safetensors": b"of another revision"})
    assert fresco("download", "acme/toy").returncode == 0 and not (folder / ".partial").exists()


def test_mending_keeps_an_edit_and_leaves_the_rest_removable(fresco, hub, store):
    edit = {"generation_config.json": b"{}"}
    folder = write_download(store / "acme/toy", files_in("models/demo") | edit)
    os.truncate(folder / "model.safetensors", 5_000_000)
    assert fresco("download", "acme/toy").returncode == 0 and files_in(folder) == files_in("models/demo") | edit
    assert fresco("rm", "acme/toy").returncode == 0 and files_in(folder) == edit


def test_a_second_quant_leaves_the_first_removable(fresco, hub, store):
    hub.files = {"x-Q4_K_M.gguf": gguf(4), "x-Q8_0.gguf": gguf(8)}
    write_download(store / "acme/x", {"x-Q4_K_M.gguf": gguf(4)})
    assert fresco("download", "acme/x:Q8_0").returncode == 0
    assert fresco("rm", "acme/x").returncode == 0 and list(store.iterdir()) == []


@pytest.mark.parametrize("quantization", ["fp8", "int8", "int4", "nvfp4", "int3"])
def test_its_quantised_checkpoints_load(fresco, home, store, quantization):
    """They are of the probe model, with matrices that repeat so that they compress. Their top logits lie beside them."""
    with tarfile.open("tests/hub/first-format.tar.xz") as archive:
        archive.extractall(home / "saved", filter="data")
    shutil.copytree(home / "saved" / quantization, store / "me/saved")
    assert fresco("list").stdout.startswith("me/saved ")
    recorded = json.loads((home / f"saved/{quantization}.json").read_text())
    logits = fresco.first_step("me/saved", "--device", "cpu")["top_logit"]
    assert median(abs(a - b) for a, b in zip(logits, recorded, strict=True)) < 0.01
