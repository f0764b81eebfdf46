import json
import os
import shlex
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.stand_in_hub import certificate, home, hub, make_hub, store  # noqa: F401

os.environ["HF_HUB_OFFLINE"] = "1"  # no test reaches the real hub


class Fresco:
    """Runs the built binary as a user would."""

    binary = os.path.abspath(os.environ.get("FRESCO_BINARY", "build/default/bin/fresco"))

    def __call__(self, *args, stdin=b"", env=None, before=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [*before, self.binary, *args]
        done = subprocess.run(command, input=stdin, env=os.environ | (env or {}), timeout=120, **options)
        done.stdout, done.stderr = ((stream or b"").decode() for stream in (done.stdout, done.stderr))
        return done

    def start(self, *args, **options):
        return subprocess.Popen([self.binary, *args], stdin=subprocess.DEVNULL, **options)

    def first_step(self, model, *args):
        """The trace of one step under the debug canvas."""
        with tempfile.NamedTemporaryFile() as trace:
            command = ["generate", "-m", model, "-p", "Hello!", "-n", "8", "--max-denoising-steps", "1"]
            done = self(*command, "--trace", trace.name, *args, env={"FRESCO_DIFFUSION_DEBUG_CANVAS": "1"})
            assert done.returncode == 0, done.stderr
            return json.load(trace)

    def refusal(self, *args, code, **options):
        """The one line of an error."""
        done = self(*args, **options)
        notes = ("Using the demo", "Using the CPU", "[Loaded")
        lines = [line for line in done.stderr.splitlines() if not line.startswith(notes)]
        assert (done.returncode, done.stdout, len(lines)) == (code, "", 1), done.stderr
        return lines[0]


@pytest.fixture(scope="session")
def fresco():
    return Fresco()


@pytest.fixture
def model(tmp_path):
    """A copy of the demo model, to be changed."""
    return Path(shutil.copytree("models/demo", tmp_path / "model"))


@pytest.fixture
def doctored(model):
    """Gives the demo model with these bits as one of its weights."""

    def doctor(bits):
        with open(model / "model.safetensors", "r+b") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            start = json.loads(file.read(length))["model.decoder.layers.1.mlp.down_proj.weight"]["data_offsets"][0]
            file.seek(8 + length + start)
            file.write(struct.pack("<H", bits))
        return model

    return doctor


@pytest.fixture(scope="session")
def layouts():
    if "FRESCO_TEST_LAYOUTS" not in os.environ:
        pytest.skip("FRESCO_TEST_LAYOUTS is not set")
    return Path(os.environ["FRESCO_TEST_LAYOUTS"])


@pytest.fixture(scope="session", params=["cpu", "cuda", "vulkan"])
def device(request, fresco):
    if fresco("inspect", "models/demo", "--device", request.param).returncode != 0:
        pytest.skip(f"no {request.param} device")
    return ["--device", request.param]


@pytest.fixture(scope="session")
def mounted():
    """Gives the start of a command that sees other folders at some places: `mounted({place: folder})`."""
    unshare = [shutil.which("unshare") or "false", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "mount", "--bind", "tests", "docs"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")

    def command(folders):
        mounts = [shlex.join(["mount", "--bind", str(folder), str(place)]) for place, folder in folders.items()]
        return [*unshare, "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]

    return command
