"""Has real coding agents finish a scripted task through `fresco serve` and the echo model.

    python -m tools.agents.run --fresco BINARY --claude BINARY --codex BINARY [--record FOLDER]

The agents call their makers by default, so this starts itself again in a network namespace that has only loopback, and
gives each a throwaway home and a dummy key.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from tools.agents.director import Director, Exchange, call, post, token_counts
from tools.echo_model import write_echo_model

CONTEXT = 131072
PICTURES = 20
PICTURES_AT_ONCE = 4
MCP_SERVER = Path(__file__).with_name("mcp_server.py")
FIRST_ANSWER = "The first task is done."
SECOND_ANSWER = "The second task is done."
# What the agent's tools find, and so must have sent to the model.
FINDINGS = ["the harbour is shut", "gibbous on tuesday", "upper lock: 4 m", "lower lock: 9 m"]
# The cache keeps whole pages of 64 tokens, and a prompt's last few tokens change when it goes on.
CACHE_SLACK_TOKENS = 128


@dataclass
class Agent:
    first_command: list[str]
    second_command: list[str]
    environment: dict[str, str]
    first_script: list[str]
    keeps_thoughts: bool  # If not, the prompt changes from the first thought on when the user speaks again.


def write_task(work: Path) -> None:
    work.mkdir()
    (work / "note.txt").write_text("the harbour is shut\n")
    (work / "upper.txt").write_text("upper lock: 4 m\n")
    (work / "lower.txt").write_text("lower lock: 9 m\n")
    Image.new("RGB", (64, 64)).save(work / "chart.pdf")
    for index in range(PICTURES):
        Image.new("RGB", (96, 96), (12 * index, 80, 160)).save(work / f"{index}.png")


def look_at_pictures(look: Callable[[str], str]) -> list[str]:
    calls = [look(f"{index}.png") for index in range(PICTURES)]
    return ["".join(calls[start : start + PICTURES_AT_ONCE]) for start in range(0, PICTURES, PICTURES_AT_ONCE)]


def claude_code(binary: str, home: Path, url: str) -> Agent:
    def read(name: str) -> str:
        return call("Read", file_path=name)

    servers = {"mcpServers": {"almanac": {"command": sys.executable, "args": [str(MCP_SERVER)]}}}
    command = [binary, "--mcp-config", json.dumps(servers), "--allowedTools", "Read,Edit,mcp__almanac", "--print"]
    return Agent(
        first_command=[*command, "Do the first task."],
        second_command=[*command, "--continue", "Do the second task."],
        environment={
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "unused",
            "ANTHROPIC_MODEL": "fresco",
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
            "ENABLE_TOOL_SEARCH": "true",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        first_script=[
            read("note.txt"),
            call("ToolSearch", query="select:mcp__almanac__moon_phase"),
            call("mcp__almanac__moon_phase", day="tuesday"),
            read("upper.txt") + read("lower.txt"),
            call("Edit", file_path="note.txt", old_string="shut", new_string="open"),
            read("chart.pdf"),
            *look_at_pictures(read),
        ],
        keeps_thoughts=True,
    )


def codex(binary: str, home: Path, url: str) -> Agent:
    def shell(line: str) -> str:
        return call("exec_command", cmd=line)

    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f"""
model = "fresco"
model_provider = "fresco"
model_context_window = {CONTEXT}
web_search = "disabled"
sandbox_mode = "workspace-write"

[model_providers.fresco]
name = "fresco"
base_url = "{url}/v1"
wire_api = "responses"

[mcp_servers.almanac]
command = "{sys.executable}"
args = ["{MCP_SERVER}"]
""")
    command = [binary, "exec", "--skip-git-repo-check"]
    return Agent(
        first_command=[*command, "Do the first task."],
        second_command=[*command, "resume", "--last", "Do the second task."],
        environment={},
        first_script=[
            shell("cat note.txt"),
            call("mcp__almanac__moon_phase", day="tuesday"),
            shell("cat upper.txt") + shell("cat lower.txt"),
            shell("sed -i s/shut/open/ note.txt"),
            shell("head -c 200 chart.pdf"),  # it has no other way to read a PDF
            *look_at_pictures(lambda name: call("view_image", path=name)),
        ],
        keeps_thoughts=False,
    )


def count_pictures(turn: Exchange) -> int:
    return json.dumps(turn.body).count("image/png")


def cache_faults(turns: list[Exchange], keeps_thoughts: bool) -> list[str]:
    counts = [token_counts(turn.reply) for turn in turns]
    print("  prompt tokens (cached):", ", ".join(f"{prompt} ({cached})" for prompt, cached in counts))
    shared = [prompt for prompt, _ in counts[:-1]]
    # A hit ends on a page's edge and never inside a picture, so it may stop before the pictures that a prompt ends with.
    pictures = [count_pictures(turn) for turn in turns]
    for turn in range(1, len(shared)):
        if pictures[turn] > pictures[turn - 1]:
            shared[turn] = counts[turn - 1][0]
    if not keeps_thoughts:
        shared[-1] = shared[0]
    return [
        f"turn {turn} had {cached} tokens cached, of {wanted} that it shares with an earlier one"
        for turn, ((_, cached), wanted) in enumerate(zip(counts[1:], shared, strict=True), 1)
        if cached < wanted - CACHE_SLACK_TOKENS
    ]


def run_task(agent: Agent, home: Path, director: Director) -> list[str]:
    """Returns what went wrong."""
    faults = []
    work = home / "work"
    write_task(work)
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"} | agent.environment
    for command, script in [
        (agent.first_command, [*agent.first_script, FIRST_ANSWER]),
        (agent.second_command, [SECOND_ANSWER]),
    ]:
        director.script = list(script)
        done = subprocess.run(command, cwd=work, env=environment, input="", capture_output=True, text=True)
        if done.returncode != 0 or script[-1] not in done.stdout:
            faults.append(f"the agent ended with {done.returncode}: {done.stdout[-500:]} {done.stderr[-500:]}")

    faults += [f"status {each.status}: {each.reply[:300]!r}" for each in director.exchanges if each.status != 200]
    if faults:
        return faults
    turns = [exchange for exchange in director.exchanges if exchange.body.get("tools")]
    history = json.dumps(turns[-1].body)
    faults += [f"the last request lacks '{finding}'" for finding in FINDINGS if finding not in history]
    if (pictures := count_pictures(turns[-1])) != PICTURES:
        faults.append(f"the last request has {pictures} pictures")
    if (work / "note.txt").read_text() != "the harbour is open\n":
        faults.append("the file was not edited")
    return faults + cache_faults(turns, agent.keeps_thoughts)


def record(exchanges: list[Exchange], file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps({"path": each.path, "body": each.body}) + "\n" for each in exchanges))


def isolate() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        again = [sys.executable, "-m", "tools.agents.run", *sys.argv[1:]]
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", *again])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fresco", required=True)
    parser.add_argument("--claude", type=os.path.abspath, help="Claude Code's binary")
    parser.add_argument("--codex", type=os.path.abspath, help="Codex's binary")
    parser.add_argument("--record", type=Path, help="a folder for each agent's requests, as lines of JSON")
    options = parser.parse_args()
    chosen = [(make, binary) for make, binary in [(claude_code, options.claude), (codex, options.codex)] if binary]
    if not chosen:
        parser.error("give --claude, --codex or both")
    isolate()

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        model = write_echo_model(Path(folder, "model"), CONTEXT, canvas_length=512)
        command = [options.fresco, "serve", "--model", model, "--port", "0", "--device", "cpu"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = server.stdout.readline().split()[-1]
                while post(url + "/tokenize", {"content": ""})[0] != 200:
                    continue
                for make, binary in chosen:
                    home = Path(folder, make.__name__)
                    home.mkdir()
                    director = Director(url)
                    faults = run_task(make(binary, home, director.url), home, director)
                    print(f"{make.__name__}: {len(director.exchanges)} requests;", "; ".join(faults) or "passed")
                    failed |= bool(faults)
                    if options.record:
                        record(director.exchanges, options.record / f"{make.__name__}.jsonl")
            finally:
                server.terminate()
    sys.exit(failed)


if __name__ == "__main__":
    main()
