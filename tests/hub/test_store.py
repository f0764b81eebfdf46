import shutil

import pytest

NAME = "acme/diffusiongemma-demo"
PLACES = {
    "Hugging Face": ".cache/huggingface/hub/models--acme--diffusiongemma-demo/snapshots/abc",
    "mlxcel": f".cache/mlxcel/models/{NAME}",
    "fresco": f".cache/fresco/models/{NAME}",
}


@pytest.mark.parametrize("place", PLACES)
def test_a_model_is_read_where_it_lies(fresco, home, place):
    folder = shutil.copytree("models/demo", home / PLACES[place])
    before = sorted(home.rglob("*"))
    assert fresco("inspect", NAME).stdout.startswith(f"model     {folder}\n")
    assert fresco("ls").stdout.split(None, 3) == [NAME, "0.01", "GB", place + "\n"]
    assert sorted(home.rglob("*")) == before
    assert fresco("rm", NAME).returncode == (0 if place == "fresco" else 1)
    assert folder.exists() == (place != "fresco")


def test_a_snapshot_with_an_empty_shard_is_a_miss(fresco, home):
    folder = shutil.copytree("tests/parity/probe-model", home / PLACES["mlxcel"])
    (folder / "model-00002-of-00002.safetensors").write_bytes(b"")
    assert "no whole snapshot" in fresco.refusal("inspect", NAME, code=1)
    assert "incomplete" in fresco("list").stdout


def test_the_flag_and_the_variables_choose_the_store(fresco, home):
    shutil.copytree("models/demo", home / "fresco/models/acme/toy")
    assert "acme/toy" in fresco("list", env={"XDG_CACHE_HOME": str(home)}).stdout
    variable = {"FRESCO_MODELS_DIR": str(home / "fresco/models")}
    assert "acme/toy" in fresco("list", env=variable).stdout
    assert fresco("list", "--models-dir", home / "none", env=variable).stdout == ""


def test_rm_takes_one_gguf_file(fresco, store):
    (store / "acme/x").mkdir(parents=True)
    for quant in ("Q8_0", "Q4_K_M"):
        (store / f"acme/x/x-{quant}.gguf").write_bytes(b"GGUF")
    assert fresco("rm", "acme/x:q8_0").returncode == 0
    assert fresco("list").stdout.split()[0::4] == ["acme/x:Q4_K_M"]


def test_rm_touches_nothing_else(fresco, home, store):
    outside = shutil.copytree("models/demo", home / "outside/toy")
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
