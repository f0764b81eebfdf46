"""Which environment `./run` asks for, with stand-ins for nvidia-smi, uname and pixi."""

import shutil
import subprocess
from pathlib import Path

import pytest
import tomllib

NVIDIA_SMI = """case $1 in
  --query-gpu=driver_version) printf "$DRIVERS\\n"; [[ $DRIVERS == [0-9]* ]] ;;
  --query-gpu=compute_cap) printf "$CAPABILITIES\\n"; [[ $CAPABILITIES == [0-9]* ]] ;;
  *) exit 2 ;;
esac"""


@pytest.fixture
def choose(tmp_path):
    """Gives the environment, and what else `./run` said. With no drivers, there is no nvidia-smi."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("awk", "bash", "cat", "dirname", "mkdir", "mv", "readlink", "sed", "sort", "tail"):
        (tools / name).symlink_to(shutil.which(name))

    shutil.copy("pixi.toml", tmp_path)
    shutil.copytree("packaging/platforms", tmp_path / "packaging/platforms")
    (tmp_path / "environment").touch()

    def add_tool(name, script):
        (tools / name).write_text(f"#!{tools}/bash\n{script}\n")
        (tools / name).chmod(0o755)

    def choose(drivers=None, capabilities="", machine="Linux x86_64", **variables):
        add_tool("pixi", f'cat "$3" > "{tmp_path}/manifest"; echo "$5" > "{tmp_path}/environment"; exit 1')
        add_tool("uname", f"echo {machine}")
        if drivers:
            add_tool("nvidia-smi", NVIDIA_SMI)
        env = {"PATH": str(tools), "DRIVERS": drivers or "", "CAPABILITIES": capabilities} | variables
        done = subprocess.run([shutil.copy("run", tmp_path), "--version"], env=env, capture_output=True, text=True)
        return (tmp_path / "environment").read_text().strip(), done.stderr

    return choose


@pytest.mark.parametrize(
    ("drivers", "capabilities", "words"),
    [
        ("550.54.15", "8.9", "the NVIDIA driver is 550.54.15; install driver 580"),
        ("470.82.01", 'Field "compute_cap" is not a valid field to query.', "install driver 580"),
        ("580.65.06", "7.5", "compute capability 7.5, and fresco needs 8.0"),
        ("535.104.05\n535.104.05", "6.1\n7.0", "compute capability 7.0"),
        ("Failed to initialize NVML: Driver/library version mismatch", "", "version mismatch"),
    ],
)
def test_cuda_is_not_fetched_for_a_card_that_cannot_use_it(choose, drivers, capabilities, words):
    environment, said = choose(drivers, capabilities)
    assert environment == "default" and words in said
    assert choose(drivers, capabilities, FRESCO_ENV="cuda") == ("cuda", "")


@pytest.mark.parametrize("capabilities", ["8.0", "12.0", "7.5\n12.0"])
def test_a_usable_card_gets_cuda(choose, capabilities):
    assert choose("580.65.06", capabilities) == ("cuda", "")


def test_no_card_needs_no_word(choose):
    assert choose() == ("default", "")


@pytest.fixture
def manifests(tmp_path):
    """Gives the project's manifest, and the one that pixi was last given."""
    return lambda: [tomllib.loads(path.read_text()) for path in (Path("pixi.toml"), tmp_path / "manifest")]


def test_arm_linux_gets_the_same_libraries_and_cuda(choose, manifests):
    assert choose("580.95.05", "12.1", machine="Linux aarch64") == ("cuda", "")
    project, given = manifests()
    assert given["workspace"]["platforms"] == ["linux-aarch64"]
    assert given["dependencies"] == project["dependencies"]
    assert given["target"].keys() == {"linux", "linux-aarch64"}
    assert given["target"]["linux"] == project["target"]["linux"]
    assert given["feature"] == {"cuda": project["feature"]["cuda"]}
    assert given["environments"] == {"cuda": ["cuda"]}


def test_macos_gets_the_same_libraries_and_moltenvk(choose, manifests):
    assert choose(machine="Darwin arm64") == ("default", "")
    project, given = manifests()
    assert given["workspace"]["platforms"] == ["osx-arm64"]
    assert given["dependencies"] == project["dependencies"]
    assert given["target"].keys() == {"osx-arm64"}
    assert "moltenvk" in given["target"]["osx-arm64"]["dependencies"]
    assert "feature" not in given


@pytest.mark.parametrize(
    ("machine", "variables", "words"),
    [("Darwin x86_64", {}, "this machine is Darwin x86_64"), ("Darwin arm64", {"FRESCO_ENV": "cuda"}, "has no CUDA")],
)
def test_what_cannot_be_built_is_refused_before_any_download(choose, machine, variables, words):
    environment, said = choose(machine=machine, **variables)
    assert environment == "" and words in said
