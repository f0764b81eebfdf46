"""Which of a repository's GGUF files a name means."""

import random
from pathlib import Path

import pytest
from support.stand_in_hub import files_in, gguf

COMPANIONS = [
    *("dflash-x-Q8_0", "mtp-x-Q8_0", "x-Q8_0-MTP", "eagle3-x-Q8_0", "dspark-x-Q8_0", "a-draft-Q8_0"),
    *("mmproj-x-Q8_0", "a.MMPROJ-Q8_0", "imatrix_unsloth", "x.imatrix", "a-LoRA-Q8_0"),
]


def offer(hub, *stems):
    hub.files = {f"{stem}.gguf": gguf(index) for index, stem in enumerate(stems)}


def chosen(fresco, name, *flags):
    return Path(fresco("download", name, *flags).stdout.strip()).stem


def test_a_file_is_chosen_by_its_quant(fresco, hub, store):
    offer(hub, "x-Q8_0", "x.Q4_K_M", "x-UD-Q4_K_XL", "x-BF16", *COMPANIONS)
    assert chosen(fresco, "acme/x:q8_0") == "x-Q8_0"
    assert chosen(fresco, "acme/x:UD-Q4_K_XL") == chosen(fresco, "acme/x:Q4_K_XL", "--offline") == "x-UD-Q4_K_XL"
    assert fresco("list").stdout.split()[0::4] == ["acme/x:Q8_0", "acme/x:UD-Q4_K_XL"]
    assert fresco.refusal("download", "acme/x:F16", code=1).endswith("give one of Q8_0, Q4_K_M, UD-Q4_K_XL, BF16")
    assert chosen(fresco, "acme/y") == "x.Q4_K_M"
    assert list(files_in(store / "acme/y")) == ["x.Q4_K_M.gguf"]


def test_companions_are_not_the_model_on_the_hub_or_here(fresco, hub, home):
    cached = home / ".cache/huggingface/hub/models--acme--diffusiongemma/snapshots/abc"
    cached.mkdir(parents=True)
    for stem in COMPANIONS:
        (cached / f"{stem}.gguf").write_bytes(gguf())
    offer(hub, *COMPANIONS)
    assert "no GGUF model" in fresco.refusal("download", "acme/diffusiongemma:Q8_0", code=1)
    assert fresco("list").stdout == ""
    offer(hub, *COMPANIONS, "x-Q6_K")
    assert chosen(fresco, "acme/diffusiongemma") == "x-Q6_K"


def test_a_word_of_the_repositorys_name_marks_no_companion(fresco, hub):
    offer(hub, "x-MTP-Q8_0", "mtp-x-Q8_0")
    assert chosen(fresco, "acme/x-MTP-GGUF:Q8_0") == "x-MTP-Q8_0"


def test_a_stored_file_does_not_answer_to_anothers_quant(fresco, hub):
    offer(hub, "a-UD-Q4_K_M", "x-Q4_K_M")
    assert chosen(fresco, "acme/x:UD-Q4_K_M") == "a-UD-Q4_K_M"
    assert "not in the store" in fresco.refusal("rm", "acme/x:Q4_K_M", code=1)
    assert chosen(fresco, "acme/x:Q4_K_M") == "x-Q4_K_M"


def test_the_users_file_does_not_take_a_downloads_name(fresco, hub, store):
    offer(hub, "x-Q8_0")
    fresco("download", "acme/x:Q8_0")
    (store / "acme/x/tuned-Q8_0.gguf").write_bytes(gguf())
    assert chosen(fresco, "acme/x:Q8_0", "--offline") == "x-Q8_0"
    assert chosen(fresco, "acme/x:tuned-Q8_0", "--offline") == "tuned-Q8_0"


@pytest.mark.parametrize(
    ("stems", "words"),
    [
        (["x-it-Q8_0", "x-base-Q8_0", "x-F16"], "names several files; after a colon, give one of IT-Q8_0, BASE-Q8_0"),
        (["x-Q8_0-00001-of-00002", "x-Q8_0-00002-of-00002", "x-F16"], "is split into several files"),
    ],
)
def test_no_file_is_guessed(fresco, hub, stems, words):
    offer(hub, *stems)
    assert words in fresco.refusal("download", "acme/x:Q8_0", code=1)


@pytest.mark.parametrize("seed", range(5))
def test_every_listed_name_means_its_own_file(fresco, store, seed):
    draw = random.Random(seed)
    words = ["x", "it", "UD", "Q4_K_M", "Q8_0", "K_M"]
    stems = {draw.choice("-.").join(draw.choices(words, k=draw.randint(1, 4))) for _ in range(12)}
    (store / "acme/x").mkdir(parents=True)
    for stem in stems:
        (store / f"acme/x/{stem}.gguf").write_bytes(gguf())
    names = fresco("list").stdout.split()[0::4]
    assert sorted(chosen(fresco, name) for name in names) == sorted(stems)
