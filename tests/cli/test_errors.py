import pytest


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--audio", "a.wav"], "--audio is not supported"),
        (["--video", "a.mp4"], "--video is not supported"),
        (["--top-k", "-1"], "--top-k is '-1'"),
        (["--mirostat", "2"], "--mirostat"),
        (["-ngl", "99"], "-ngl is a flag of llama.cpp's; leave it out"),
        (["--n-gpu-layers=99"], "--device cpu uses none"),
        (["--live", "-hf", "a/b"], "give the repository to -m"),
        (["-fa"], "always uses flash attention"),
        (["-hfv", "a/b"], "the flag -hfv is unknown"),
        (["-n", "0"], "--max-tokens is '0'"),
        (["-n", "99999999999"], "--max-tokens"),
        (["-t", "nan"], "--temp is 'nan'"),
        (["-t", "0,5"], "--temp is '0,5'"),
        (["--seed", "-2"], "--seed"),
        (["--diffusion-threshold", "1.5"], "from 0 to 1"),
        (["--diffusion-max-canvas-length", "0"], "--diffusion-max-canvas-length"),
        (["--diffusion-sampler", "greedy"], "entropy-bound|confidence-threshold"),
        (["--device", "tpu\x1b[2J\n"], "'tpu\ufffd[2J '"),
        (["--device", "cuda:x"], "cuda:N"),
        (["--ctx-size", "9000"], "1 to 8192"),
        (["--image-tokens", "100"], "70|140|280|560|1120"),
        (["--threads", "0"], "--threads"),
        (["--system", "a", "--no-chat-template"], "excludes"),
        (["--system", b"\xff"], "--system is not valid UTF-8"),
    ],
)
def test_usage(fresco, args, words):
    assert words in fresco.refusal("generate", "-p", "Hello!", *args, code=2)


def test_a_flag_of_llama_cpp_is_refused_only_where_a_flag_stands(fresco):
    assert "give the repository to -m" in fresco.refusal("-hf", "a/b", code=2)
    assert "use --parallel" in fresco.refusal("serve", "-np", "4", code=2)
    assert fresco("generate", "-p", "-ngl", "--system=-fa", "-n8").returncode == 0
    assert "--max-tokens" in fresco("generate", "-h").stdout


def test_a_prompt_is_needed_and_must_be_utf8(fresco):
    assert "no command" in fresco.refusal(code=2)
    assert "no prompt" in fresco.refusal("generate", code=2)
    assert "--prompt is not valid UTF-8 at byte 3" in fresco.refusal("generate", "-p", b"caf\xe9", code=2)
    assert "convert it to UTF-8" in fresco.refusal("generate", stdin="Hello".encode("utf-16"), code=2)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["-f", "missing.txt"], "cannot read missing.txt"),
        (["-f", "models"], "cannot read models"),
        (["-f", "/dev/zero"], "more than 16 MiB"),
        (["-p", "a", "--image", "missing.png"], "missing.png: No such file or directory; name a PNG, JPEG"),
        (["-p", "a", "--image", "/dev/null"], "/dev/null is empty"),
        (["-p", "a", "--image", "LICENSE"], "LICENSE is in a format"),
        (["-p", "a", "--image", "tests/parity/red-blue.png", "--no-vision"], "no vision tower"),
        (["-p", "a", "-m", "./missing"], "missing is not a folder"),
        (["-p", "a", "-m", "docs"], "config.json"),
        (["-p", "a", "--trace", "missing/trace"], "cannot write missing/trace"),
        (["-p", "a", "--device", "cuda:99"], "card|CUDA"),
        (["-p", "word " * 50, "--ctx-size", "40"], "maximum context length is 40 tokens"),
    ],
)
def test_failures(fresco, args, words):
    line = fresco.refusal("generate", *args, code=1)
    assert any(word in line for word in words.split("|"))


@pytest.mark.parametrize("size", [0, 100, 5_000_000])
def test_a_cut_shard(fresco, model, size):
    with open(model / "model.safetensors", "r+b") as file:
        file.truncate(size)
    line = fresco.refusal("generate", "-m", model, "-p", "a", code=1)
    assert "model.safetensors" in line and "download it again" in line


@pytest.mark.parametrize("bits", [0x7FC0, 0x7F80], ids=["nan", "infinity"])
def test_a_doctored_weight(fresco, doctored, bits):
    assert "NaN or infinity" in fresco.refusal("generate", "-m", doctored(bits), "-p", "Hello!", code=1)
