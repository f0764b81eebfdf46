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
    refusal = fresco.refusal("rm", NAME, code=1)
    assert ("did not download" if place == "fresco" else "which fresco only reads") in refusal
    assert sorted(home.rglob("*")) == before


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


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_HUB_CACHE", "{home}/huggingface/hub"),
        ("HUGGINGFACE_HUB_CACHE", "{home}/huggingface/hub"),
        ("XDG_CACHE_HOME", "{home}"),
        ("HF_HOME", "~/huggingface"),
        ("HF_HUB_CACHE", "$HOME/${{PART}}/hub"),
    ],
)
def test_the_hugging_face_cache_is_where_huggingface_hub_has_it(fresco, home, variable, value):
    folder = shutil.copytree("models/demo", home / PLACES["Hugging Face"].removeprefix(".cache/"))
    assert fresco("download", NAME).returncode == 1
    assert (
        fresco("download", NAME, env={variable: value.format(home=home), "PART": "huggingface"}).stdout == f"{folder}\n"
    )


def test_only_a_bare_name_means_the_current_folders_model(fresco, hub, home, store):
    shutil.copytree("models/demo", home / "models/toy")
    bare = fresco("download", "toy", cwd=home)
    assert bare.stdout == "models/toy\n" and "Using ./models/toy\n" in bare.stderr
    for owner in ("one", "other", "mlx-community", "one"):
        done = fresco("download", f"{owner}/toy", cwd=home)
        assert done.stdout == f"{store}/{owner}/toy\n" and f"Not using ./models/toy for {owner}/toy" in done.stderr
