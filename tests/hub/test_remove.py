"""`rm` deletes what fresco downloaded, and nothing else."""

import json
import os
import shutil

import pytest
from support.stand_in_hub import files_in, gguf


def listed(fresco):
    """Whether each model is whole, by name."""
    return {line.split()[0]: "incomplete" not in line for line in fresco("list").stdout.splitlines()}


@pytest.fixture
def toy(fresco, hub, store):
    assert fresco("download", "acme/toy").returncode == 0
    return store / "acme/toy"


def test_a_download_goes_without_a_trace(fresco, toy, store):
    assert fresco("rm", "acme/toy").stdout == "Removed acme/toy: 0.01 GB\n"
    assert list(store.iterdir()) == []


def test_the_users_files_stay_and_are_named(fresco, toy):
    (toy / "my-adapter").mkdir()
    own = ["chat_template.jinja", "model-tuned.safetensors", "my-adapter/weights.bin", "toy-Q8_0.gguf"]
    for name in own:
        (toy / name).write_bytes(b"mine")
    os.truncate(toy / "model-tuned.safetensors", 10**9)
    assert fresco("rm", "acme/toy").stdout.splitlines() == [
        "Removed acme/toy: 0.01 GB",
        f"Left in {toy}: chat_template.jinja, model-tuned.safetensors, my-adapter/, toy-Q8_0.gguf",
    ]
    assert "did not download" in fresco.refusal("rm", "acme/toy", code=1)
    assert sorted(str(path.relative_to(toy)) for path in toy.rglob("*") if path.is_file()) == own


def test_changed_files_stay(fresco, toy, home):
    (toy / "config.json").write_text("{ a slip of the hand")
    with open(toy / "model.safetensors", "r+b") as weights:
        weights.seek(-2, os.SEEK_END)
        weights.write(b"me")
    (toy / "tokenizer.json").symlink_to((toy / "tokenizer.json").rename(home / "moved.json"))
    assert fresco("rm", "acme/toy").stdout.endswith(": config.json, model.safetensors, tokenizer.json\n")
    assert sorted(os.listdir(toy)) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_files_that_were_only_copied_or_cut_go(fresco, toy, home):
    copy = shutil.copytree(toy, home / "copy/acme/toy", copy_function=shutil.copyfile)
    os.truncate(copy / "model.safetensors", 5_000_000)
    os.truncate(copy / "tokenizer.json", 0)
    assert fresco("rm", "acme/toy", "--models-dir", home / "copy").returncode == 0
    assert not copy.exists()


def test_a_users_model_stays_even_after_a_download_into_its_folder(fresco, hub, home):
    own = shutil.copytree("models/demo", home / "work/runs/tuned")
    flags = ["--models-dir", home / "work"]
    assert "did not download" in fresco.refusal("rm", "runs/tuned", *flags, code=1)
    assert sorted(os.listdir(own)) == sorted(os.listdir("models/demo"))

    (own / "tokenizer.json").unlink()
    hub.fail("tokenizer.json")
    assert fresco("download", "runs/tuned", *flags).returncode == 1
    assert fresco("rm", "runs/tuned", *flags).returncode == 0
    hub.fail()
    assert fresco("download", "runs/tuned", *flags).returncode == 0
    assert fresco("rm", "runs/tuned", *flags).returncode == 0
    assert files_in(own) == {name: data for name, data in files_in("models/demo").items() if name != "tokenizer.json"}


def test_gguf_files_go_one_by_one_or_together(fresco, hub, store):
    hub.files = {f"x-{quant}.gguf": gguf() for quant in ("Q4_K_M", "Q6_K", "Q8_0")}
    for quant in ("Q4_K_M", "Q6_K", "Q8_0"):
        fresco("download", f"acme/x:{quant}")
    (store / "acme/x/tuned-F16.gguf").write_bytes(gguf(2))
    assert fresco("rm", "acme/x:q8_0").returncode == 0
    assert list(listed(fresco)) == ["acme/x:F16", "acme/x:Q4_K_M", "acme/x:Q6_K"]
    assert "did not download" in fresco.refusal("rm", "acme/x:F16", code=1)
    assert fresco("rm", "acme/x").returncode == 0
    assert os.listdir(store / "acme/x") == ["tuned-F16.gguf"]


@pytest.mark.parametrize(("name", "file"), [("acme/x:Q8_0", "x-Q8_0.gguf"), ("acme/x", "model.safetensors")])
def test_an_interrupted_download_is_listed_and_removed_alone(fresco, hub, store, name, file):
    hub.files |= {"x-Q4_K_M.gguf": gguf(4), "x-Q8_0.gguf": gguf(8)}
    hub.fail(file)
    assert [fresco("download", each).returncode for each in (name, "acme/x:Q4_K_M", name)] == [1, 0, 1]
    assert listed(fresco) == {"acme/x:Q4_K_M": True, name: False}
    assert fresco("rm", name).stdout.endswith(": x-Q4_K_M.gguf\n")
    assert listed(fresco) == {"acme/x:Q4_K_M": True} and not (store / "acme/x/.partial").exists()


def test_a_bad_record_stops_rm_but_not_the_model(fresco, toy, store):
    file = toy / ".downloads.json"
    record = json.loads(file.read_text())
    outside = record | {"files": {"../outside": record["files"]["config.json"]}}
    for text in ("{", json.dumps(record | {"format": 3}), json.dumps(outside)):
        file.write_text(text)
        assert ".downloads.json is damaged, or a later" in fresco.refusal("rm", "acme/toy", code=1)
        assert listed(fresco) == {"acme/toy": True} and fresco("inspect", "acme/toy").returncode == 0


def test_no_link_is_followed_and_no_name_leaves_the_store(fresco, home, store):
    outside = shutil.copytree("models/demo", home / "outside/toy")
    (outside / ".lock").touch()
    (store / "acme/notes").mkdir(parents=True)
    (store / "acme/notes/config.json").write_text("{}")
    (store / "acme/link").symlink_to(outside)
    (store / "linked").symlink_to(outside.parent)
    before = sorted(home.rglob("*"))
    for name in ("../../../outside", "acme/..", str(outside), "acme/", ""):
        assert "no model's name" in fresco.refusal("rm", name, code=2)
    for name in ("acme/link", "linked/toy"):
        assert "leads out of the store" in fresco.refusal("rm", name, code=1)
    assert "is not in the store" in fresco.refusal("rm", "acme/notes", code=1)
    assert sorted(home.rglob("*")) == before
