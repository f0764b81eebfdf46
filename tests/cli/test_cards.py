"""`--device auto` says why it passes a card over. The driver is tests/support/stand_in_driver.cpp."""

import subprocess
from pathlib import Path

import pytest

OLD_DRIVER = "0 11080 90"
NO_DEVICE = "100 13000"


@pytest.fixture
def driver(fresco, monkeypatch):
    folder = Path(fresco.binary).parents[1] / "tests/stand-in-driver"
    assert (folder / "libcuda.so.1").exists(), "build the target stand_in_driver"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    monkeypatch.setenv("VK_DRIVER_FILES", "/nonexistent.json")  # or `auto` would take the machine's own GPU
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda settings: monkeypatch.setenv("STAND_IN_DRIVER", settings)


def notes(done):
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("Using the CPU: ")]


@pytest.mark.parametrize(
    ("settings", "cause", "remedy"),
    [
        (OLD_DRIVER, "the driver supports CUDA 11.8", "install NVIDIA driver 5"),
        ("0 13000 75", "the Stand-in 0 has compute capability 7.5, and fresco needs 8.0", "Ampere"),
        ("0 11080 61", "compute capability 6.1", "Ampere"),
        ("0 13000 75 89", "compute capability 7.5", "use the device cuda:1, the Stand-in 1"),
        ("803 13000", "the NVIDIA driver does not start (error 803)", "nvidia-smi"),
    ],
)
def test_the_cause_and_the_remedy_are_named(fresco, driver, settings, cause, remedy):
    driver(settings)
    done = fresco("generate", "-p", "Hello!")
    (note,) = notes(done)
    assert cause in note and remedy in note and "How can I help" in done.stdout


@pytest.mark.parametrize(
    "command", [["chat"], ["inspect", "models/demo"], ["bench", "--steps", "1", "--prompt-tokens", "8"]]
)
def test_each_command_says_it_once_unless_the_cpu_was_asked_for(fresco, driver, command):
    driver(OLD_DRIVER)
    assert len(notes(fresco(*command))) == 1
    assert notes(fresco(*command, "--device", "cpu")) == []


@pytest.mark.parametrize("command", [["download"], ["generate", "-p", "a", "-m"], ["serve", "--port", "0", "-m"]])
def test_it_is_said_before_any_download(fresco, driver, hub, tmp_path, command):
    driver(OLD_DRIVER)
    log, said = tmp_path / "log", []
    hub.meddle = lambda request: said.append(log.read_text()) or request.answer(404)
    with log.open("w") as errors:
        assert fresco(*command, "acme/toy", stdout=subprocess.DEVNULL, stderr=errors).returncode == 1
    assert "Using the CPU: the driver supports" in said[0]


def test_devices_says_of_each_card_why_it_cannot_be_used(fresco, driver):
    driver("0 11080 75 89")
    lines = fresco("devices").stdout.splitlines()
    assert lines[0].startswith("cpu ") and lines[0].endswith("(the default)")
    assert lines[1].split() == ["cuda:0", "Stand-in", "0"] and "compute capability 7.5" in lines[2]
    assert lines[3].split() == ["cuda:1", "Stand-in", "1"] and "the driver supports CUDA 11.8" in lines[4]


def test_a_build_without_cuda_names_the_card_it_leaves_idle(fresco, driver):
    driver("0 13000 90")
    if "this build has no CUDA" not in fresco("inspect", "models/demo", "--device", "cuda").stderr:
        pytest.skip("this build has CUDA")
    (note,) = notes(fresco("inspect", "models/demo"))
    assert note.endswith("install fresco with CUDA to use the Stand-in 0")


@pytest.mark.parametrize(
    ("settings", "device", "variables", "words"),
    [
        ("34 13000", ("0x10de", "0x030200"), {}, "libcuda.so.1 cannot be loaded"),
        (NO_DEVICE, ("0x10de", "0x030000"), {}, "the driver does not find"),
        (NO_DEVICE, ("0x10de", "0x030000"), {"CUDA_VISIBLE_DEVICES": ""}, None),
        (NO_DEVICE, ("0x10de", "0x040300"), {}, None),
        (NO_DEVICE, ("0x8086", "0x030000"), {}, None),
    ],
    ids=["no driver", "not found", "hidden on purpose", "sound chip", "another maker"],
)
def test_a_card_that_only_the_bus_shows(fresco, driver, mounted, tmp_path, settings, device, variables, words):
    driver(settings)
    slot = tmp_path / "pci/devices/0000:01:00.0"
    slot.mkdir(parents=True)
    for name, value in zip(("vendor", "class"), device, strict=True):
        (slot / name).write_text(value + "\n")
    said = notes(fresco("inspect", "models/demo", env=variables, before=mounted({"/sys/bus": tmp_path})))
    assert [words in note for note in said] == ([True] if words else [])
