import contextlib
import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

PROBE = "tests/parity/probe-model"


def trace_of(fresco, tmp_path, *args, **options):
    """One step under the debug canvas, whose logits tell prompts apart."""
    path = tmp_path / "trace.jsonl"
    command = ["generate", "-m", PROBE, "-n", "8", "--max-denoising-steps", "1", "--trace", path, *args]
    done = fresco(*command, env={"FRESCO_DIFFUSION_DEBUG_CANVAS": "1"}, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(path.read_text())


def test_the_answer_alone_goes_to_stdout(fresco):
    done = fresco("generate", "-p", "Why is the sky blue?", "--seed", "1")
    assert done.returncode == 0
    assert re.fullmatch(r"Sunlight .* Rayleigh scattering\.\n", done.stdout)
    notice, _loaded, thought, speed = done.stderr.splitlines()
    assert "toy" in notice and "-m" in notice
    assert thought == "I know this one."
    assert re.fullmatch(r"\[Generated \d+ tokens in [\d.]+s = [\d.]+ tok/s\]", speed)


def test_profile_and_reasoning_off(fresco):
    done = fresco("gen", "-m", "models/demo", "-p", "Count to 150.", "--reasoning", "off", "-n", "300", "--profile")
    assert "toy" not in done.stderr
    assert done.stdout.startswith("1, 2, 3")
    assert "Canvas: 320 tokens across 2 blocks" in done.stderr
    assert done.stderr.endswith("  Finish reason: Length\n")


@pytest.mark.parametrize("ranks", ["1", "2"])
def test_profile_counts_the_experts_of_all_ranks(fresco, ranks):
    flags = ["--mode", "autoregressive", "--device", "cpu", "--tensor-parallel", ranks]
    done = fresco("generate", "-p", "Hello!", "-n", "3", "--profile", *flags)
    assert "ms, with 4.0 experts touched per layer" in done.stderr  # those of one token


def test_version_and_help(fresco):
    assert re.fullmatch(r"fresco \d+\.\d+\.\d+\n", fresco("--version").stdout)
    assert "--diffusion-sampler" in fresco("generate", "--help").stdout.split("Diffusion Options")[1]


@pytest.mark.parametrize(
    ("command", "page"), [("generate", "cli"), ("batch", "cli"), ("bench", "cli"), ("serve", "server")]
)
def test_the_manual_lists_every_flag(fresco, command, page):
    manual = "".join(Path(f"docs/reference/{name}.md").read_text() for name in (page, "options"))
    flags = set(re.findall(r"--[a-z-]+", fresco(command, "--help").stdout)) - {"--help"}
    assert len(flags) > 8
    assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize("saved", [b"one\ntwo", b"one\ntwo\n", b"\xef\xbb\xbfone\r\ntwo\r\n"])
def test_a_file_or_a_pipe_gives_the_same_prompt(fresco, tmp_path, saved):
    (tmp_path / "prompt").write_bytes(saved)
    expected = trace_of(fresco, tmp_path, "-p", "one\ntwo")
    assert trace_of(fresco, tmp_path, "-f", tmp_path / "prompt") == expected
    assert trace_of(fresco, tmp_path, stdin=saved) == expected


def test_a_file_follows_the_prompt(fresco, tmp_path):
    joined = trace_of(fresco, tmp_path, "-p", "one", "-f", "-", stdin=b"two")
    assert joined == trace_of(fresco, tmp_path, "-p", "one\n\ntwo")


@pytest.mark.parametrize(("flags", "remedy"), [(["-n", "5"], "--max-tokens"), (["-c", "100"], "--ctx-size")])
def test_a_reply_that_was_cut_names_the_flag_that_helps(fresco, flags, remedy):
    assert remedy in fresco("generate", "-s", "1", "-p", "Count to 150.", *flags).stderr
    assert remedy not in fresco("generate", "-s", "1", "-p", "Hello!").stderr


def test_nul_and_the_system_message_reach_the_model(fresco, tmp_path):
    plain = trace_of(fresco, tmp_path, stdin=b"one")
    assert trace_of(fresco, tmp_path, stdin=b"one\0two") not in (plain, trace_of(fresco, tmp_path, stdin=b"onetwo"))
    written_out = "<|turn>system\n<|think|>\nBe brief.<turn|>\n<|turn>user\none<turn|>\n<|turn>model\n"
    with_system = trace_of(fresco, tmp_path, "--system", "Be brief.", "-p", "one")
    assert with_system == trace_of(fresco, tmp_path, "--no-chat-template", "-p", written_out) != plain


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ([], 64),
        (["--diffusion-min-canvas-length", "1"], 8),
        (["--diffusion-max-canvas-length", "010"], 10),
        (["--diffusion-full-canvas"], 256),
    ],
)
def test_canvas_length(fresco, tmp_path, flags, rows):
    step = trace_of(fresco, tmp_path, "-p", "a", *flags)
    assert [len(step[key]) for key in ("canvas", "argmax", "top_logit", "entropy")] == [rows] * 4


@pytest.mark.parametrize(("value", "printed"), [("1", True), ("true", False)])
def test_mlxcels_debug_variable(fresco, value, printed):
    done = fresco("generate", "-p", "Hello!", "-n", "8", env={"MLXCEL_DIFFUSION_DEBUG_CANVAS": value})
    assert ("DIFFUSION_COMMIT block=0 ids=" in done.stderr) == printed


def test_ctrl_c_ends_a_block_that_would_never_finish(fresco):
    endless = ["generate", "-m", PROBE, "-p", "a", "--max-denoising-steps", "100000000", "--profile"]
    with fresco.start(*endless, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"[Loaded")
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"Finish reason: Aborted\n")
    assert process.returncode == 130


def test_a_closed_pipe_ends_quietly(fresco):
    reader, writer = os.pipe()
    os.close(reader)
    done = fresco("generate", "-m", "models/demo", "-p", "Count to 150.", "--reasoning", "off", stdout=writer)
    os.close(writer)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1)


def test_a_full_disk_is_an_error(fresco):
    with open("/dev/full", "wb") as full:
        done = fresco("generate", "-p", "Hello!", stdout=full)
    assert done.returncode == 1 and "cannot write to standard output" in done.stderr


def test_a_terminal_gets_progress_but_no_control_codes_from_the_model(fresco, model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["\x1b]0;x\x07"] = vocabulary.pop("7")  # the model's answer now holds an escape sequence
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = ["generate", "-m", model, "-p", "What is 3 + 4?", "--seed", "1"]
    assert "\x1b]0;x\x07" in fresco(*command).stdout

    ours, theirs = pty.openpty()
    shown = b""
    with fresco.start(*command, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # how a terminal reports its end
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert b"Loading [" in shown and b"Denoising: step 1" in shown
    assert "\ufffd]0;x\ufffd" in shown.decode()


def test_images_come_before_the_text_or_at_their_markers(fresco, tmp_path):
    first, second = "tests/parity/red-blue.png", "tests/parity/yellow-green.png"
    chat = trace_of(fresco, tmp_path, "--image", first, second, "-p", "Hm?", "--reasoning", "off")
    raw = ["--no-chat-template", "-p", "<|turn>user\n<|image|><|image|>Hm?<turn|>\n<|turn>model\n"]
    assert trace_of(fresco, tmp_path, "--image", first, "--image", second, *raw) == chat
    assert trace_of(fresco, tmp_path, "--image", second, "--image", first, *raw) != chat
    assert "2 <|image|> markers and 1 images" in fresco.refusal("generate", "--image", first, *raw, code=2)


def test_a_schema_file_however_it_was_saved(fresco, tmp_path):
    schema = json.dumps({"properties": {"name": {"type": "string"}, "age": {"minimum": 18}}}, indent=2)
    path = tmp_path / "schema.json"
    command = ["generate", "-p", "Give me JSON for Ada, age 36.", "-s", "1", "--json-schema", path]
    answers = set()
    for saved in (schema, "\ufeff" + schema.replace("\n", "\r\n")):
        path.write_bytes(saved.encode())
        answers.add(fresco(*command).stdout)
    assert [json.loads(answer) for answer in answers] == [{"name": "Ada", "age": 36}]
    for encoding in ("utf-16", "utf-16-le"):
        path.write_bytes(schema.encode(encoding))
        assert "schema.json starts as UTF-16" in fresco.refusal(*command, code=2)


def test_a_prompt_file_as_it_was_saved(fresco, tmp_path):
    path, prompt = tmp_path / "prompt.txt", "One line,\nand another.\n"
    command = ["generate", "-m", "tests/parity/probe-model", "-f", path, "-s1", "-n16", "--max-denoising-steps", "1"]
    answers = []
    for saved in (prompt, "\ufeff" + prompt, prompt.replace("\n", "\r\n"), prompt.upper()):
        path.write_bytes(saved.encode())
        answers.append(fresco(*command).stdout)
    assert answers[0] == answers[1] == answers[2] != answers[3]
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        path.write_bytes(prompt.encode(encoding))
        assert "prompt.txt starts as UTF-16" in fresco.refusal(*command, code=2)


def test_a_fill_and_a_prediction(fresco, tmp_path):
    command = ["generate", "-p", "What is 7 + 8?", "-s", "1"]
    clean = fresco(*command, "--reasoning", "off").stdout
    assert fresco(*command, "--fill", clean.strip().replace("15", "{{2}}")).stdout == clean
    (tmp_path / "draft").write_text(clean.replace("15", "16"))
    assert fresco(*command, "--prediction", tmp_path / "draft").stdout == clean
    assert "turn thinking off" in fresco.refusal(*command, "--fill", "{{2}}", "--reasoning", "on", code=2)
    assert "give 1 to 256" in fresco.refusal(*command, "--fill", "{{300}}", code=2)


def test_a_regex(fresco):
    assert fresco("generate", "-p", "What is 7 + 8?", "-s", "1", "--regex", r"[\w ]+ \d+!").stdout.endswith("15!\n")
    assert "--regex has a ( that is never closed" in fresco.refusal("generate", "-p", "a", "--regex", "(", code=2)
