"""What a server with trained weights must be able to do."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import pydantic
from clients import Clients, Tool

MARKER = re.compile(r'<\|[a-z_"]+\|?>|<[a-z_]+\|>')


@dataclass
class Outcome:
    passed: bool
    detail: str


def tool(name: str, description: str, *parameters: str) -> Tool:
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "parameters": schema}


class Errand(Protocol):
    task: str
    tools: list[Tool]

    def run(self, name: str, arguments: dict[str, Any]) -> str: ...
    def is_done(self, answer: str) -> bool: ...


class FileEdit:
    """The file lies in memory, and is too long for one block."""

    def __init__(self) -> None:
        self.task = "In limits.py, set LIMIT_17 to 99. Read the file, write it back whole, and tell me when it is done."
        self.tools = [
            tool("read_file", "Read a file.", "path"),
            tool("write_file", "Replace a file.", "path", "content"),
        ]
        self.text = "".join(f"LIMIT_{i} = {1000 + 7 * i}\n" for i in range(40))
        self.wanted = self.text.replace("= 1119", "= 99")

    def run(self, name: str, arguments: dict[str, Any]) -> str:
        if name == "write_file":
            self.text = arguments["content"]
        return self.text if name == "read_file" else "Written."

    def is_done(self, answer: str) -> bool:
        return self.text.strip() == self.wanted.strip()


class Weather:
    def __init__(self) -> None:
        self.task = "What is the weather in Oslo?"
        self.tools = [tool("get_weather", "Get the weather in a city.", "city")]

    def run(self, name: str, arguments: dict[str, Any]) -> str:
        return "21" if arguments == {"city": "Oslo"} else "unknown"

    def is_done(self, answer: str) -> bool:
        return "21" in answer


@dataclass
class Tasks:
    count_to: int
    prompt_tokens: int
    errand: Callable[[], Errand]
    bare_question: str


REAL = Tasks(300, 100_000, FileEdit, "What is {} + {}? Reply with the number alone.")
DEMO = Tasks(150, 400, Weather, "What is {} + {}?")


def long_reply(clients: Clients, tasks: Tasks, _runs: int) -> Outcome:
    """With no max_tokens, a reply of several blocks ends by itself."""
    reply = clients.ask(f"Count to {tasks.count_to}.", reasoning_effort="none")
    choice, tokens = reply.choices[0], reply.usage.completion_tokens
    whole = str(tasks.count_to) in choice.message.content and tokens > 256
    return Outcome(whole and choice.finish_reason == "stop", f"{tokens} tokens, ended by {choice.finish_reason}")


def long_prompt(clients: Clients, tasks: Tasks, _runs: int) -> Outcome:
    """A fact from the start is recalled."""
    sentence = "The river runs past the mill and under the old bridge. "
    filler = sentence * (10 * tasks.prompt_tokens // clients.count_tokens(sentence * 10) + 1)
    turns = ["My name is Hana.", "Nice to meet you, Hana.", filler, "I see.", "What is my name?"]
    reply = clients.ask([{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)])
    answer = reply.choices[0].message.content
    return Outcome("Hana" in answer, f"{answer!r:.60} after {reply.usage.prompt_tokens} tokens")


def agents(clients: Clients, tasks: Tasks, runs: int) -> Outcome:
    """Each API's loop does the errand, with no marker in its text and no empty last turn; and `parse` parses."""

    class Person(pydantic.BaseModel):
        name: str
        age: int

    def does_errand(loop: Callable[..., list[str]]) -> bool:
        errand = tasks.errand()
        texts = loop(errand.task, errand.tools, errand.run)
        return bool(texts[-1].strip()) and errand.is_done(texts[-1]) and not MARKER.search("".join(texts))

    def parses() -> bool:
        messages: Any = [{"role": "user", "content": "Give me JSON for Ada, age 36."}]
        reply = clients.openai.chat.completions.parse(model="any", messages=messages, response_format=Person)
        return bool(reply.choices[0].message.parsed == Person(name="Ada", age=36))

    loops = {"chat": clients.chat_loop, "responses": clients.responses_loop, "messages": clients.messages_loop}
    counts = {name: sum(does_errand(loop) for _ in range(runs)) for name, loop in loops.items()}
    counts["parse"] = sum(parses() for _ in range(runs))
    return Outcome(min(counts.values()) == runs, ", ".join(f"{name} {n}/{runs}" for name, n in counts.items()))


def bare_answers(clients: Clients, tasks: Tasks, _runs: int) -> Outcome:
    """Of 50 questions, with thinking on and off, none ends with an empty answer."""
    questions = [tasks.bare_question.format(a, b) for a in range(1, 11) for b in range(1, 6)]
    choices = [
        clients.ask(q, reasoning_effort=e, max_tokens=2048).choices[0] for q in questions for e in ("none", "high")
    ]
    empty = sum(not (choice.message.content or "").strip() for choice in choices)
    return Outcome(empty == 0, f"{empty} of {len(choices)} replies were empty")


TRIALS = {"long-reply": long_reply, "long-prompt": long_prompt, "agents": agents, "bare-answers": bare_answers}
