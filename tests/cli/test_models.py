"""`fresco models`. catalogue_test.cpp checks its advice for each size of card."""

import re
from pathlib import Path

import pytest


def test_it_names_every_checkpoint_that_the_guide_does(fresco):
    done = fresco("models", "--device", "cpu")
    sizes = dict(re.findall(r"^[ *] (\S+/\S+) +([\d.]+) GB", done.stdout, re.MULTILINE))
    guide = re.findall(r"\| `-m (\S+)` \| ([\d.]+) GB", Path("docs/choosing-a-model.md").read_text())
    assert done.returncode == 0 and guide and set(guide) <= set(sizes.items())


def test_the_command_that_it_gives_has_the_marked_checkpoint_and_the_flags(fresco):
    flags = "--device cpu --ctx-size 1024 --sparse-conditioning"
    listed = fresco("models", *flags.split()).stdout
    if "None suits" in listed:
        pytest.skip("this machine has too little free RAM for the real model")
    (marked,) = re.findall(r"^\* (\S+/\S+) .* context of 1024 tokens$", listed, re.MULTILINE)
    assert listed.endswith(f"fresco chat -m {marked} {flags}\n")
