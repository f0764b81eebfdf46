import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest

GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv))\.so\.\d")
BARE = {"PATH": "/usr/bin:/bin"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def binaries(prefix):
    files = [*prefix.glob("bin/*"), *prefix.glob("lib/**/*.so*")]
    return [file for file in files if not file.is_symlink()]


@pytest.fixture(scope="module")
def prefix(fresco, tmp_path_factory):
    """An installation that has been moved."""
    if "CONDA_PREFIX" not in os.environ:
        pytest.skip("the build did not come from pixi")
    folder = tmp_path_factory.mktemp("installation")
    run("packaging/bundle", Path(fresco.binary).parents[1], folder / "first place")
    yield (folder / "first place").rename(folder / "second")
    shutil.rmtree(folder)


def test_it_needs_no_library_but_glibcs(prefix):
    assert len(binaries(prefix)) > 10
    for file in binaries(prefix):
        found = re.findall(r"(\S+) => (\S+)", run("ldd", file, env=BARE))
        outside = [name for name, path in found if not Path(path).resolve().is_relative_to(prefix)]
        assert [name for name in outside if not GLIBC.fullmatch(name)] == [], file


def test_no_copied_library_looks_into_the_builds_environment(prefix):
    environment = os.environb[b"CONDA_PREFIX"]
    assert environment in Path(os.environ["CONDA_PREFIX"], "lib/libcrypto.so.3").read_bytes()
    assert [file.name for file in prefix.glob("lib/fresco/*") if environment in file.read_bytes()] == []


def test_a_program_that_gets_its_libcrypto_keeps_the_systems_certificates(prefix):
    crypto = ctypes.CDLL(str(prefix / "lib/fresco/libcrypto.so.3"))
    crypto.X509_get_default_cert_dir.restype = ctypes.c_char_p
    assert Path(crypto.X509_get_default_cert_dir().decode()) == Path("/etc/ssl/certs")


def test_the_engine_is_installed_once(prefix):
    own = [file for file in binaries(prefix) if "fresco" in file.name]
    with_weight_names = [file for file in own if b"post_attention_layernorm" in file.read_bytes()]
    assert len(own) == 3 and with_weight_names == [(prefix / "lib/libfresco.so").resolve()]


def test_its_programs_run_whatever_the_library_path_holds(prefix, tmp_path):
    for name in ("libstdc++.so.6", "libcurl.so.4", "libfresco.so.0.1"):
        (tmp_path / name).write_text("another program's")
    env = BARE | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "How can I help" in run(prefix / "bin/fresco", "generate", "-p", "Hello!", env=env, cwd=tmp_path)
    (tmp_path / "llama-server").symlink_to(prefix / "bin/fresco-server")
    with pexpect.spawn(str(tmp_path / "llama-server"), ["--port", "0"], env=env, timeout=60) as server:
        assert server.expect(["Serving demo-model", pexpect.EOF]) == 0, server.before
    assert "--live" in (prefix / "share/bash-completion/completions/fresco.bash").read_text()


def test_https_trusts_the_systems_certificates(prefix, hub, make_hub, certificate, mounted, home):
    env = BARE | {"HOME": str(home), "HF_ENDPOINT": make_hub(certificate=certificate).url}
    download = [prefix / "bin/fresco", "download", "acme/toy"]
    assert "ca-certificates" in subprocess.run(download, env=env, capture_output=True, text=True).stderr
    for bundle in ("ssl/certs/ca-certificates.crt", "pki/ca-trust/extracted/pem/tls-ca-bundle.pem"):
        etc = home / bundle.partition("/")[0]
        (etc / bundle).parent.mkdir(parents=True)
        shutil.copy(certificate, etc / bundle)
        assert run(*mounted({"/etc": etc}), *download, "--models-dir", etc, env=env) == f"{etc}/acme/toy\n"


@pytest.mark.parametrize("terminal", ["xterm", "unheard-of"])
def test_lines_are_edited_with_and_without_the_terminals_description(prefix, terminal):
    if not [*Path("/").glob("lib/terminfo/x/xterm"), *Path("/").glob("usr/share/terminfo/x/xterm")]:
        pytest.skip("the system does not describe xterm")
    with pexpect.spawn(
        str(prefix / "bin/fresco"), ["chat", "-s", "1"], env=BARE | {"TERM": terminal}, timeout=60
    ) as chat:
        chat.expect_exact("\x1b[?2004h> ")  # the prompt, after the request for bracketed pastes
        assert b"termcap" not in chat.before
        assert chat.waitnoecho(60)
        chat.send("Hllo!\x01\x1b[Ce\r")
        chat.expect("\n")
        # Without a description, the cursor is moved by writing the line again.
        assert (b"\x1b[" in chat.before) == (terminal == "xterm"), chat.before
        chat.expect("How can I help")


def test_the_example_builds_against_it_and_the_library_prints_nothing(fresco, prefix, tmp_path):
    run("cmake", "-S", "examples", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    stand_in = Path(fresco.binary).parents[1] / "tests/stand-in-driver"
    old_driver = {"LD_LIBRARY_PATH": str(stand_in), "STAND_IN_DRIVER": "0 11080 90"}
    options = {"env": BARE | old_driver, "cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([tmp_path / "ask", prefix / "share/fresco/demo-model", "Hello!"], **options)
    assert "How can I help" in done.stdout and done.stderr == ""
    refused = subprocess.run([tmp_path / "ask", "missing", "Hello!"], **options)
    assert refused.returncode == 1 and refused.stderr.startswith("ask: ")


def test_the_recipe_has_the_programs_version_and_the_environments_libraries(fresco):
    recipe, manifest = Path("packaging/recipe.yaml").read_text(), Path("pixi.toml").read_text()
    assert f"version: {fresco('--version').stdout.split()[1]}\n" in recipe
    pins = re.findall(r"([\w-]+) ([\d.]+\*)", recipe)
    assert len(pins) > 15 and [name for name, pin in pins if f'\n{name} = "{pin}"' not in manifest] == []
