"""The rules of docs/architecture.md that a compiler does not check."""

import re
from pathlib import Path

# Each folder may include only those before it.
FOLDERS = """
base quant checkpoint tokenizer image chat grammar backend backend/cpu
backend/cuda/launch backend/cuda/device backend/cuda/kernels backend/cuda/sm80 backend/cuda/sm90 backend/cuda
backend/vulkan/shaders backend/vulkan
model schedule runtime decode engine benchmark check net hub markdown protocol server cli
"""
ORDER = FOLDERS.split()
SOURCES = {
    path.relative_to("src"): path.read_text()
    for path in Path("src").rglob("*")
    if path.suffix in (".h", ".cpp", ".cu", ".cuh")
}


def place(path):
    return ORDER.index(str(Path(path).parent))


def test_no_folder_includes_one_above_it():
    for path, text in SOURCES.items():
        for header in re.findall(r'#include "(.+)"', text):
            if header == "fresco/engine.h":
                assert place(path) >= ORDER.index("engine"), path
            elif not header.startswith("fresco/"):
                assert place(header) <= place(path), (path, header)


def test_hoppers_kernels_do_not_name_amperes():
    assert [path for path, text in SOURCES.items() if "sm90" in path.parts and "sm80" in text.lower()] == []


def test_only_the_command_line_and_the_server_name_flags():
    flag = re.compile(r"(?<!llama-gguf-split )(?<![\w-])--[a-z]")
    for path, text in SOURCES.items():
        strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', text)
        assert place(path) >= ORDER.index("server") or not any(map(flag.search, strings)), path
