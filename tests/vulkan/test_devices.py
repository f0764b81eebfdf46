"""`fresco devices`, `fresco check` and `--device vulkan`. tools/with-lavapipe gives these tests a device."""

import os
import re

import pytest

NO_DRIVER = {"VK_DRIVER_FILES": "/nonexistent.json"}


@pytest.fixture(scope="module")
def listing(fresco):
    done = fresco("devices")
    assert done.returncode == 0, done.stderr
    if "vulkan:0" not in done.stdout and "FRESCO_TEST_LAVAPIPE" not in os.environ:
        pytest.skip("no vulkan device")
    return done.stdout


def test_without_a_driver_the_cause_is_named_and_the_rest_works(fresco):
    listed = fresco("devices", env=NO_DRIVER).stdout
    assert re.search(r"^vulkan +none\n +cannot be used: Vulkan finds no device.*; install", listed, re.M)
    assert listed.count("(the default)") == 1
    assert "install the Vulkan driver" in fresco.refusal(
        "generate", "-p", "a", "--device", "vulkan", code=1, env=NO_DRIVER
    )
    assert "How can I help" in fresco("generate", "-p", "Hello!", env=NO_DRIVER).stdout


def test_it_starts_without_a_loader(fresco, mounted, tmp_path):
    traced = fresco("devices", env={"LD_DEBUG": "files"}).stderr
    loaders = set(re.findall(r"calling init: (\S+/libvulkan\.so\S*)", traced))
    assert "libvulkan.so" not in fresco("--version", env={"LD_DEBUG": "files"}).stderr
    if not loaders:
        pytest.skip("this machine has no loader to hide")
    (tmp_path / "broken").write_text("no library")
    bind = ["sh", "-c", f'mount --bind "$0" {os.path.realpath(loaders.pop())} && exec "$@"', str(tmp_path / "broken")]
    hidden = [*mounted({tmp_path: tmp_path}), *bind]
    assert "its loader is missing" in fresco("devices", before=hidden).stdout
    assert "How can I help" in fresco("generate", "-p", "Hello!", before=hidden).stdout


def test_auto_never_takes_a_software_device(fresco, listing):
    if ", software," not in listing:
        pytest.skip("no software device")
    (default,) = [line for line in listing.splitlines() if line.endswith("(the default)")]
    assert ", software," not in default
    assert "llvmpipe" not in fresco("inspect", "models/demo").stdout


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--device", "vulkan:99"], 1, "there is no device vulkan:99"),
        (["--device", "vulkan", "--tensor-parallel", "2"], 2, "--tensor-parallel is 2, and Vulkan runs a single rank"),
        (["--device", "vulkan", "--cuda-kernels", "sm80"], 2, "--cuda-kernels needs CUDA"),
        (["--device", "vulkan", "--vulkan-kernels", "fast"], 2, "use auto, matrix or plain"),
        (["--device", "cpu", "--vulkan-kernels", "plain"], 2, "--vulkan-kernels needs Vulkan"),
    ],
)
def test_what_cannot_be_honoured_is_refused(fresco, listing, flags, code, words):
    assert words in fresco.refusal("generate", "-p", "a", *flags, code=code)


def test_check_passes_and_prints_what_to_report(fresco, listing):
    done = fresco("check", "--device", "vulkan", "--vulkan-kernels", "plain")
    assert done.returncode == 0, done.stdout
    assert done.stdout.startswith(fresco("--version").stdout.strip() + " on ")
    assert "; driver " in done.stdout and "(Vulkan, plain) against the CPU" in done.stdout
    assert done.stdout.count(" ok ") > 30 and "All passed" in done.stdout


def test_check_needs_a_gpu(fresco):
    assert "fresco devices" in fresco.refusal("check", "--device", "cpu", code=2)
