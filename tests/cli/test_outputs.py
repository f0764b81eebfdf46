"""Where `quantize -o` and `--trace` write, and where they must not."""

import os
import resource
import shutil
import subprocess

import pytest
from support.stand_in_hub import files_in

QUANTIZE = ["quantize", "--quantize", "int8", "-o"]
SAVED = sorted(os.listdir("models/demo"))


@pytest.mark.parametrize("exists", [True, False], ids=["to a folder", "to nothing yet"])
@pytest.mark.parametrize("spelling", ["link", "link/", "link/inner"])
def test_quantize_writes_through_a_link(fresco, tmp_path, exists, spelling):
    (tmp_path / "disk").mkdir()
    if exists:
        (tmp_path / "disk/out").mkdir()
    (tmp_path / "link").symlink_to("disk/out")
    done = fresco(*QUANTIZE, spelling, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert sorted(os.listdir(tmp_path / spelling)) == SAVED
    assert (tmp_path / "link").is_symlink() and os.listdir(tmp_path / "disk") == ["out"]


def test_quantize_fills_the_current_folder_and_does_not_replace_it(fresco, tmp_path):
    before = tmp_path.stat()
    assert fresco(*QUANTIZE, ".", cwd=tmp_path).returncode == 0
    assert sorted(os.listdir(tmp_path)) == SAVED and os.path.samestat(before, tmp_path.stat())


def test_quantize_writes_onto_a_mount_point(fresco, tmp_path, mounted):
    disk, point = tmp_path / "disk", tmp_path / "point"
    (disk / "lost+found").mkdir(parents=True)
    point.mkdir()
    assert fresco(*QUANTIZE, point, before=mounted({point: disk})).returncode == 0
    assert sorted(os.listdir(disk)) == sorted([*SAVED, "lost+found"])


def test_a_failure_leaves_an_empty_folder_empty(fresco, tmp_path):
    small_disk = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))}
    assert "needs 0.01 GB" in fresco.refusal(*QUANTIZE, tmp_path, code=1, **small_disk)
    assert os.listdir(tmp_path) == []


def test_quantize_overwrites_nothing(fresco, model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    (tmp_path / "loop").symlink_to("loop")
    for output in (model, model / "config.json", tmp_path / "link", model / "new/.."):
        assert "already exists" in fresco.refusal(*QUANTIZE, output, "-m", model, code=2)
    assert "cannot make" in fresco.refusal(*QUANTIZE, tmp_path / "loop", code=1)
    assert files_in(model) == files_in("models/demo")


@pytest.mark.parametrize("flag", ["-f", "--json-schema", "--prediction", "--image"])
@pytest.mark.parametrize("trace", ["input", "./input", "soft", "hard"])
def test_a_trace_overwrites_no_input(fresco, tmp_path, flag, trace):
    (tmp_path / "input").write_text("{}")
    (tmp_path / "soft").symlink_to("input")
    (tmp_path / "hard").hardlink_to(tmp_path / "input")
    line = fresco.refusal("generate", flag, "input", "--trace", trace, stdin=b"Hello!", cwd=tmp_path, code=2)
    assert f"--trace {trace} would overwrite the input input" in line
    assert (tmp_path / "input").read_text() == "{}"


def test_a_trace_does_not_overwrite_standard_input(fresco, tmp_path):
    file = tmp_path / "prompt"
    file.write_text("Hello!")
    with file.open() as prompt:
        done = subprocess.run([fresco.binary, "generate", "--trace", file], stdin=prompt, capture_output=True)
    assert done.returncode == 2 and file.read_text() == "Hello!"


def test_a_trace_overwrites_no_file_of_the_model(fresco, store):
    folder = shutil.copytree("models/demo", store / "acme/toy")
    (folder / "x.gguf").write_bytes(b"GGUF")
    cases = [(folder, "model.safetensors"), ("acme/toy", "tokenizer.json"), (folder / "x.gguf", "x.gguf")]
    for model, file in cases:
        assert "would overwrite" in fresco.refusal("generate", "-m", model, "-p", "a", "--trace", folder / file, code=2)
    assert files_in(folder) == files_in("models/demo") | {"x.gguf": b"GGUF"}

    (folder / "trace.json").write_text("an earlier trace")
    assert fresco("generate", "-m", folder, "-p", "Hello!", "--trace", folder / "trace.json").returncode == 0
    assert (folder / "trace.json").read_text().startswith('{"block":0')
