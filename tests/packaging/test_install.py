import os
import re
import subprocess
from pathlib import Path

import pytest


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif("CONDA_PREFIX" not in os.environ, reason="the build did not come from pixi")
def test_a_moved_installation_answers_and_the_example_builds_against_it(fresco, tmp_path):
    run("packaging/bundle", Path(fresco.binary).parents[1], tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "second")
    bare = {"env": {"PATH": "/usr/bin:/bin"}, "cwd": tmp_path}
    for file in ("bin/fresco", "bin/fresco-server", "lib/libfresco.so"):
        assert os.getcwd() not in run("ldd", prefix / file, **bare)
    assert "How can I help" in run(prefix / "bin/fresco", "generate", "-p", "Hello!", **bare)
    assert "--live" in (prefix / "share/bash-completion/completions/fresco.bash").read_text()

    run("cmake", "-S", "examples", "-B", tmp_path / "example", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "example")
    assert "How can I help" in run(tmp_path / "example/ask", prefix / "share/fresco/demo-model", "Hello!", **bare)
    refused = subprocess.run([tmp_path / "example/ask", "missing", "Hello!"], capture_output=True, text=True, **bare)
    assert refused.returncode == 1 and refused.stderr.startswith("ask: ")


def test_the_recipe_has_the_programs_version_and_the_environments_libraries(fresco):
    recipe, manifest = Path("packaging/recipe.yaml").read_text(), Path("pixi.toml").read_text()
    assert f"version: {fresco('--version').stdout.split()[1]}\n" in recipe
    pins = re.findall(r"([\w-]+) ([\d.]+\*)", recipe)
    assert len(pins) > 15 and [name for name, pin in pins if f'\n{name} = "{pin}"' not in manifest] == []
