"""`chat` and `generate --live`, under a pseudo-terminal whose screen is emulated."""

import json
import os
import re
import shutil
import subprocess
import termios
import time
from pathlib import Path

import pexpect
import pyte
import pytest

PROBE = ["-m", "tests/parity/probe-model", "--threads", "1"]
UP, LEFT = "\x1b[A", "\x1b[D"


def pasted(text):
    """What a terminal sends for a paste, once the program has asked for brackets."""
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, binary, args, columns, rows, env):
        variables = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"} | env
        self.process = pexpect.spawn(binary, args, dimensions=(rows, columns), env=variables, encoding="utf-8")
        self.screen = pyte.HistoryScreen(columns, rows, history=10_000)
        self.stream = pyte.Stream(self.screen)
        self.raw = ""

    def lines(self):
        """Those that scrolled away too."""
        rows = [*self.screen.history.top, *(self.screen.buffer[y] for y in range(self.screen.lines))]
        return ["".join(row[x].data for x in range(self.screen.columns)).rstrip() for row in rows]

    def text(self):
        return "\n".join(self.lines()).rstrip()

    def saved(self, path):
        assert "[Saved" in self.type(f"/save {path}\r")
        return json.loads(path.read_text())

    def wait(self, condition=lambda: False):
        """Or until the program ends."""
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text()
            try:
                more = self.process.read_nonblocking(1 << 16, 0.1)
            except pexpect.TIMEOUT:
                continue
            except pexpect.EOF:
                return self.process.wait()
            self.raw += more
            self.stream.feed(more)

    def awaits_keys(self):
        """The prompt appears a moment before the editor takes over the keyboard, and sleeps."""
        return self.text().endswith("\n>") and ") S " in Path(f"/proc/{self.process.pid}/stat").read_text()

    def type(self, keys):
        """Returns what appears until the next prompt."""
        self.wait(self.awaits_keys)
        before = self.text()
        self.process.send(keys)
        self.wait(lambda: self.text() != before and self.awaits_keys())
        return self.text()[len(before) :]


@pytest.fixture
def terminal(fresco):
    started = []

    def start(*args, columns=100, rows=24, **env):
        started.append(Terminal(fresco.binary, [*args, "--seed", "1"], columns, rows, env))
        return started[-1]

    yield start
    for each in started:
        each.process.close(force=True)


def test_a_chat_remembers_edits_and_clears(terminal):
    chat = terminal("chat")
    assert "Nice to meet you, Hana." in chat.type(f"My name is Hné\x7fa.{LEFT * 3}a\r")
    assert "Your name is Hana" in chat.type("What is my name?\r")
    chat.type("/clear\r")
    again = chat.type(f"{UP}{UP}\r")
    assert "What is my name?" in again and "Hana" not in again
    chat.process.sendeof()
    assert chat.wait() == 0


@pytest.mark.parametrize("locale", ["C", "xx_XX.UTF-8"], ids=["plain", "not installed"])
def test_a_chat_takes_any_character_in_any_locale(terminal, locale):
    chat = terminal("chat", LC_ALL=locale)
    assert chat.type("Héllo!\r").startswith(" Héllo!\n")
    assert re.search(r"Loading \[=+ +\] 0\.0 of", chat.raw)


def test_a_chat_takes_pictures_and_outlives_mistakes(terminal, tmp_path):
    shutil.copy("tests/parity/red-blue.png", tmp_path / "my picture.png")
    chat = terminal("chat")
    assert "cannot read missing.png" in chat.type("/image missing.png\r")
    assert "README.md" in chat.type("/image README.md\r")
    assert "no command /imgae" in chat.type("/imgae\r")
    chat.type(f"/image '{tmp_path}/my picture.png'\r")
    assert "red" in chat.type("Describe what you see.\r")


@pytest.mark.parametrize(("line_break", "keys"), [("\r", "-e"), ("\r\n", "-e"), ("\n", "-v")], ids=["CR", "CRLF", "vi"])
def test_a_paste_is_one_message(terminal, tmp_path, line_break, keys):
    (tmp_path / ".editrc").write_text(f"bind {keys}\n")
    chat = terminal("chat", "--reasoning", "off", EDITRC=str(tmp_path / ".editrc"))
    code = "/exit\nall:\n\tcc é.c \\\n\n" + "\t# one more line\n" * 30 + "C:\\"
    chat.type(pasted(code.replace("\n", line_break)) + "\r")
    chat.type("Fix " + pasted(f"a{line_break}b") + ", please.\r")
    for text in ("/usr/bin", "/etc is full", " /clear"):
        chat.type(text + "\r")
    questions = [message["content"] for message in chat.saved(tmp_path / "chat.json")[::2]]
    assert questions == [code, "Fix a\nb, please.", "/usr/bin", "/etc is full", " /clear"]
    chat.process.send(pasted("/exit") + "\r")
    assert chat.wait() == 0 and chat.raw.rindex("\x1b[?2004l") > chat.raw.rindex("\x1b[?2004h")


def test_a_saved_conversation_loads_whole(terminal, tmp_path):
    first = terminal("chat")
    for line in ("/system Be brief.", "My name is Hana.", "/image tests/parity/red-blue.png", "Describe what you see."):
        first.type(line + "\r")
    saved = first.saved(tmp_path / "first.json")
    assert [message["role"] for message in saved] == ["system", "user", "assistant", "user", "assistant"]
    assert saved[3]["content"][0]["image_url"]["url"].startswith("data:image/png;base64,iVBOR")

    second = terminal("chat")
    assert "[Loaded 5 messages]" in second.type(f"/load {tmp_path}/first.json\r")
    assert "Be brief." in second.type("/system\r")
    assert second.saved(tmp_path / "second.json") == saved
    assert "red" in second.type("/retry\r")
    assert second.saved(tmp_path / "second.json")[:4] == saved[:4]


def test_another_programs_messages_load_and_lose_nothing(terminal, tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "get_weather", "arguments": '{"city": "Oslo"}'}}
    messages = [
        {"role": "user", "content": "What is the weather in Oslo?", "starred": True},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "21"},
    ]
    body = tmp_path / "body.json"
    body.write_text("\ufeff" + json.dumps({"model": "any", "messages": messages}, indent=1), newline="\r\n")
    (tmp_path / "bad.json").write_text('[{"role": "user", "content": 7}]')
    chat = terminal("chat", columns=250)
    chat.type(f"/load {body}\r")
    assert "bad.json: messages[0].content" in chat.type(f"/load {tmp_path}/bad.json\r")
    assert "README.md" in chat.type("/load README.md\r")
    assert "exists" in chat.type(f"/save {body}\r") and "model" in body.read_text()
    assert "cannot write" in chat.type(f"/save {tmp_path}/no/folder.json\r")
    assert "takes nothing" in chat.type("/clear the table\r")
    assert chat.saved(tmp_path / "copy.json") == messages
    chat.type("/clear\r")
    assert "exists" in chat.type(f"/save {tmp_path}/copy.json\r")


def test_think_and_retry(terminal, tmp_path):
    chat = terminal("chat")
    assert "no message to answer" in chat.type("/retry\r")
    assert "Thinking:" in chat.type("Tell me a story.\r")
    assert "[Thinking is off]" in chat.type("/think\r")
    stories = set()
    for _ in range(4):
        assert "Thinking:" not in chat.type("/retry\r")
        _, reply = chat.saved(tmp_path / "chat.json")
        stories.add(reply["content"])
    assert len(stories) > 1  # although --seed is given


def test_a_conversation_that_outgrows_the_context_can_go_on(terminal, tmp_path):
    turn = [{"role": "user", "content": "Count to 20."}, {"role": "assistant", "content": "1, 2, 3, 4, 5. " * 6}]
    old = [{"role": "system", "content": "Be brief."}, *turn * 12]
    (tmp_path / "long.json").write_text(json.dumps(old))
    chat = terminal("chat", "--ctx-size", "512", "--reasoning", "off", columns=200)
    chat.type(f"/load {tmp_path}/long.json\r")
    chat.type(pasted("word " * 300) + "\r")
    assert "alone is too long" in chat.type("/trim\r")
    assert "outgrown the context of 512 tokens; /trim" in chat.type("Hello!\r")
    assert re.search(r"no longer sees the first \d+ of 13 turns.*\[Generated", chat.type("/trim\r"), re.DOTALL)
    *kept, question, reply = chat.saved(tmp_path / "long.json")
    assert (kept, question["content"], reply["role"]) == (old, "Hello!", "assistant")


def test_markdown_is_styled_only_in_a_coloured_chat(terminal):
    # The demo model's JSON often stands in a fence.
    def fenced_reply(**env):
        chat = terminal("chat", "--reasoning", "off", **env)
        chat.type("Give me JSON for Ada, age 36.\r")
        for _ in range(3):
            chat.type("/retry\r")
        cells = [cell for row in [*chat.screen.history.top, *chat.screen.buffer.values()] for cell in row.values()]
        return chat.text(), "".join(cell.data for cell in cells if cell.fg == "green")

    (styled, code), (plain, nothing) = fenced_reply(), fenced_reply(NO_COLOR="1")
    assert "```" in plain and not nothing
    assert "```" not in styled and '"Ada"' in code


def test_ctrl_c_stops_only_the_reply(terminal):
    chat = terminal("chat", *PROBE, "--max-denoising-steps", "1000000")
    for turn in (1, 2):
        chat.type("\x03")
        drawn = chat.raw.count("\x1b[J")
        chat.process.send("Go on.\r")
        chat.wait(lambda drawn=drawn: chat.raw.count("\x1b[J") > drawn + 2)
        assert termios.tcgetattr(chat.process.child_fd)[3] & termios.NOFLSH  # or half a drawing may be dropped
        chat.process.sendintr()
        chat.wait(lambda turn=turn: chat.text().count("> Go on.\n[Stopped]") == turn)
    chat.type("/help\r")
    chat.process.send("/exit\r")
    assert chat.wait() == 0


@pytest.mark.parametrize("question", ["Say hello in five languages.", "Count to 100."])
@pytest.mark.parametrize("columns", [11, 40])
def test_drafts_leave_nothing_behind_on_a_small_screen(fresco, terminal, question, columns):
    command = ["generate", "-p", question, "--reasoning", "off", "--diffusion-max-canvas-length", "100", "--live"]
    piped = fresco(*command, "--seed", "1").stdout
    live = terminal(*command, columns=columns, rows=5)
    assert live.wait() == 0 and "\x1b" not in piped
    assert re.search(r"tokens\](.*)\[Generated", "".join(live.text().split()))[1] == "".join(piped.split())


def test_unsettled_tokens_are_dim_or_without_colour_dots(terminal):
    command = ["generate", *PROBE, "-p", "a", "-n", "64", "--max-denoising-steps", "3", "--live"]
    coloured, plain, dumb = terminal(*command), terminal(*command, NO_COLOR="1"), terminal(*command, TERM="dumb")
    assert coloured.wait() == plain.wait() == dumb.wait() == 0
    assert "\x1b[0;2m" in coloured.raw and not re.search(r"\x1b\[[\d;]*m", plain.raw) and "....." in plain.raw
    assert "\x1b" not in dumb.raw


def test_escape_codes_in_a_reply_never_reach_the_terminal(terminal):
    live = terminal("generate", "-p", "a", "--live", "--fill", "\x1b]0;title\x07\x1b[2J\x9b31m{{1}}")
    assert live.wait() == 0 and "\ufffd]0;title\ufffd\ufffd[2J\ufffd31m" in live.text()
    assert "\x1b]" not in live.raw and "\x1b[2J" not in live.raw and "\x9b" not in live.raw


def test_a_piped_chat_is_plain(fresco):
    done = fresco("chat", "-s", "1", stdin="\ufeffMy name is Hana.\r\nWhat is my name?\r\n".encode())
    assert (done.returncode, done.stdout) == (0, "Nice to meet you, Hana.\nYour name is Hana.\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ch", "chat check"), ("generate --li", "--live"), ("serve --mode a", "autoregressive"), ("chat --model ''", "")],
)
def test_bash_completes(fresco, typed, offered):
    call = f'COMP_WORDS=(fresco {typed}); COMP_CWORD={typed.count(" ") + 1}; _fresco fresco "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"'
    script = f'{fresco("completions", "bash").stdout}\n{call}; echo "${{COMPREPLY[*]}}"'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.strip() == offered
