#!/usr/bin/env python3
"""Translates each plain shader of a build to Metal, as MoltenVK does, and holds it to the limits of Apple's GPUs.

    ./run pixi run tools/ports/check_metal.py build/default

It needs a spirv-cross on the PATH that knows integer dot products, which Debian 12's does not. It does not compile the
Metal, since only macOS can. Specialisation constants keep their defaults, which are those of the largest plain tile.
"""

import argparse
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

# From Apple's Metal feature set tables, for the M1 and later.
MOST_SHARED_BYTES = 32768
MOST_THREADS = 1024
# Of the capabilities that SPIR-V has, MoltenVK offers these, among others. It has no doubles and no matrices.
CAPABILITIES = {
    "DotProduct",
    "DotProductInput4x8BitPacked",
    "GroupNonUniform",
    "GroupNonUniformArithmetic",
    "GroupNonUniformQuad",
    "Int64",
    "PhysicalStorageBufferAddresses",
    "Shader",
}
TYPE_BYTES = {"float": 4, "int": 4, "uint": 4, "uint4": 16}


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise ValueError(f"{command[0]} fails: {done.stderr.strip()}")
    return done.stdout


def shared_bytes(metal: str) -> int:
    """The size of the threadgroup variables, of which each is a scalar or an array of one or two dimensions."""
    total = 0
    for declaration in re.findall(r"^ +threadgroup ([^;()=]+);$", metal, re.M):
        size = TYPE_BYTES[re.sub(r"spvUnsafeArray<", "", declaration).replace(",", " ").split()[0]]
        for length in re.findall(r"(?:, |\[)(\w+)[>\]]", declaration):
            size *= int(length)
        total += size
    return total


def check(words: Path, folder: Path) -> str:
    """Returns the shader's line of the report, or raises a ValueError."""
    numbers = [int(word, 16) for word in re.findall(r"0x\w+", words.read_text())]
    spirv, frozen = folder / "shader.spv", folder / "frozen.spv"
    spirv.write_bytes(struct.pack(f"<{len(numbers)}I", *numbers))
    to_metal = ["spirv-cross", "--msl", "--msl-version", "30000"]
    output_of(*to_metal, spirv)

    output_of(
        "spirv-opt",
        "--scalar-block-layout",
        "--freeze-spec-const",
        "--fold-spec-const-op-composite",
        spirv,
        "-o",
        frozen,
    )
    assembly = output_of("spirv-dis", frozen)
    used = {name.removesuffix("KHR") for name in re.findall(r"OpCapability (\w+)", assembly)}
    if lacking := used - CAPABILITIES:
        raise ValueError(f"it needs {', '.join(sorted(lacking))}")
    threads = int(re.findall(r"LocalSize (\d+) 1 1", assembly)[0])
    shared = shared_bytes(output_of(*to_metal, frozen))
    report = f"{threads} threads, {shared} bytes of threadgroup memory"
    if threads > MOST_THREADS or shared > MOST_SHARED_BYTES:
        raise ValueError(f"it takes {report}")
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    shaders = sorted((parser.parse_args().build / "src/backend/vulkan/shaders").glob("*.words"))
    # Only the matrix kernels multiply in half precision.
    plain = [shader for shader in shaders if shader.stem not in ("attention_half", "gemm_half")]
    if not plain:
        parser.error("that build has no shaders; build fresco first")
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for shader in plain:
            try:
                print(f"{shader.stem:<18}{check(shader, Path(folder))}")
            except ValueError as error:
                print(f"{shader.stem:<18}FAILED: {error}")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
