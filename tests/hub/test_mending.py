"""A second download replaces what is damaged or outdated, and loses nothing of the user's."""

import os
import shutil

import pytest
from support.stand_in_hub import files_in, gguf

DEMO = files_in("models/demo")
SHARDED = files_in("tests/parity/probe-model")
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


def download(fresco, name="acme/toy"):
    done = fresco("download", name)
    assert done.returncode == 0, done.stderr
    return done


def retrained(weights):
    return weights[:-1] + bytes([weights[-1] ^ 1])


def new_revision(hub, files):
    hub.revision, hub.files = "6" * 40, files
    hub.fail()


@pytest.fixture
def toy(hub, store):
    return store / "acme/toy"


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json", "generation_config.json"])
@pytest.mark.parametrize("share", [None, 0, 0.5], ids=["deleted", "empty", "cut"])
def test_a_cut_file_is_fetched_again_alone(fresco, hub, toy, name, share):
    download(fresco)
    (toy / name).unlink() if share is None else os.truncate(toy / name, int(len(DEMO[name]) * share))
    hub.requests.clear()
    download(fresco)
    assert files_in(toy) == DEMO
    assert [file for file in DEMO if any(hub.fetched(file))] == [name]


def test_cut_weights_are_listed_as_incomplete_and_mended_on_use(fresco, toy):
    download(fresco)
    os.truncate(toy / "model.safetensors", 5_000_000)
    assert "incomplete" in fresco("list").stdout
    assert "How can I help" in fresco("generate", "-m", "acme/toy", "-p", "Hello!").stdout


def test_a_cut_gguf_file_is_not_replaced_by_another_quant(fresco, hub, toy):
    hub.files = {"x-Q4_K_M.gguf": gguf(4), "x-Q8_0.gguf": gguf(8)}
    download(fresco)
    download(fresco, "acme/toy:Q8_0")
    os.truncate(toy / "x-Q4_K_M.gguf", 100)
    assert download(fresco).stdout == f"{toy}/x-Q4_K_M.gguf\n"
    assert files_in(toy) == hub.files


def test_a_damaged_file_with_other_bytes_is_set_aside(fresco, toy):
    download(fresco)
    for text, kept in [("{ a slip", "config.json.old"), ("{ another", "config.json.old2")]:
        (toy / "config.json").write_text(text)
        assert "config.json is damaged; go online" in fresco.refusal("download", "acme/toy", "--offline", code=1)
        assert f"is now in {toy / kept}\n" in download(fresco).stderr
    assert files_in(toy) == DEMO | {"config.json.old": b"{ a slip", "config.json.old2": b"{ another"}


def test_a_damaged_copy_in_another_cache_gives_way(fresco, home, toy):
    cached = shutil.copytree("models/demo", home / ".cache/huggingface/hub/models--acme--toy/snapshots/abc")
    os.truncate(cached / "model.safetensors", 5_000_000)
    assert download(fresco).stdout == f"{toy}\n"
    assert fresco("inspect", "acme/toy").stdout.startswith(f"model     {toy}\n")
    assert (cached / "model.safetensors").stat().st_size == 5_000_000


def test_changed_files_are_kept(fresco, hub, toy):
    download(fresco)
    own = {
        "config.json": DEMO["config.json"] + b"\n",
        "generation_config.json": b"{}",
        "model.safetensors": retrained(DEMO["model.safetensors"]),
    }
    for name, data in own.items():
        (toy / name).write_bytes(data)
    hub.requests.clear()
    assert f"Keeping {toy}/generation_config.json" in download(fresco).stderr and hub.requests == []
    (toy / "tokenizer.json").unlink()
    notes = download(fresco).stderr
    assert all(f"Keeping {toy / name}" in notes for name in own)
    assert files_in(toy) == DEMO | own


def test_a_file_written_during_the_download_is_not_lost(fresco, hub, toy):
    def write_meanwhile(request):
        if request.path.endswith(".safetensors"):
            (toy / "generation_config.json").write_text("{}")

    hub.meddle = write_meanwhile
    download(fresco)
    assert files_in(toy) == DEMO | {"generation_config.json.old": b"{}"}


@pytest.mark.parametrize(("before", "after"), [(DEMO, SHARDED), (SHARDED, DEMO)], ids=["split", "joined"])
def test_mending_moves_the_whole_snapshot_to_the_new_revision(fresco, hub, toy, before, after):
    hub.files = before
    download(fresco)
    (toy / "tokenizer.json").unlink()
    new_revision(hub, after)
    download(fresco)
    assert files_in(toy) == after


@pytest.mark.parametrize(
    ("before", "changed", "after"),
    [
        (SHARDED, FIRST, SHARDED | {name: retrained(SHARDED[name]) for name in (FIRST, SECOND)}),
        (DEMO, "model.safetensors", SHARDED),
    ],
    ids=["beside", "hiding"],
)
def test_the_users_weights_are_never_mixed_with_another_revisions(fresco, hub, toy, before, changed, after):
    hub.files = before
    download(fresco)
    (toy / changed).write_bytes(before[changed][:-2] + b"me")
    (toy / "tokenizer.json").unlink()
    held = files_in(toy)
    new_revision(hub, after)
    done = fresco("download", "acme/toy")
    assert done.returncode == 1 and f"{changed} is not of the hub's present revision" in done.stderr
    assert files_in(toy) == held


def test_pieces_of_a_revision_that_is_gone_are_cleared(fresco, hub, toy):
    hub.fail("tokenizer.json")
    assert fresco("download", "acme/toy").returncode == 1
    new_revision(hub, DEMO | {"model.safetensors": retrained(DEMO["model.safetensors"])})
    download(fresco)
    assert sorted(os.listdir(toy)) == [".downloads.json", ".lock", *sorted(DEMO)] and files_in(toy) == hub.files


def test_another_quants_pieces_stay_while_the_hub_has_it(fresco, hub, toy):
    hub.files = {f"x-Q{bits}_0.gguf": gguf(bits) for bits in (4, 5, 8)}
    for bits in (4, 5):
        hub.fail(f"x-Q{bits}_0.gguf")
        assert fresco("download", f"acme/toy:Q{bits}_0").returncode == 1
    new_revision(hub, hub.files | {"x-Q5_0.gguf": gguf(5.5)})
    download(fresco, "acme/toy:Q8_0")
    assert {name.split(".")[0] for name in os.listdir(toy / ".partial")} == {"x-Q4_0"}
