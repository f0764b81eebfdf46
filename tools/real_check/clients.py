"""The official clients on one server, and a streamed tool loop in each API."""

import json
import re
import urllib.request
from collections.abc import Callable
from typing import Any

import anthropic
import openai

# A function's name, description and parameters.
Tool = dict[str, Any]
RunTool = Callable[[str, dict[str, Any]], str]
MOST_TURNS = 8


class Clients:
    def __init__(self, url: str) -> None:
        self.url = url
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, timeout=None)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0, timeout=None)

    def ask(self, messages: Any, **fields: Any) -> Any:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.openai.chat.completions.create(model="any", messages=messages, **fields)

    def count_tokens(self, text: str) -> int:
        with urllib.request.urlopen(f"{self.url}/tokenize", json.dumps({"content": text}).encode()) as reply:
            return int(json.load(reply)["count"])

    def speed(self) -> str:
        with urllib.request.urlopen(f"{self.url}/metrics") as reply:
            metrics = dict(re.findall(r"^fresco_(\w+) (\S+)$", reply.read().decode(), re.MULTILINE))
        tokens, steps, seconds = (
            float(metrics[name]) for name in ("generated_tokens_total", "step_seconds_count", "step_seconds_sum")
        )
        if not steps:
            return "No step was run."
        return f"{tokens / steps:.1f} tokens per forward, {tokens / seconds:.0f} tokens/s, over {steps:.0f} steps"

    # Each loop returns the text of the model's turns. The last is its answer.

    def chat_loop(self, task: str, tools: list[Tool], run: RunTool) -> list[str]:
        messages: list[Any] = [{"role": "user", "content": task}]
        offered: Any = [{"type": "function", "function": tool} for tool in tools]
        texts = []
        for _ in range(MOST_TURNS):
            with self.openai.chat.completions.stream(model="any", messages=messages, tools=offered) as events:
                message = events.until_done().current_completion_snapshot.choices[0].message
            texts.append(message.content or "")
            if not message.tool_calls:
                break
            messages.append(message.model_dump())
            for call in message.tool_calls:
                result = run(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return texts

    def responses_loop(self, task: str, tools: list[Tool], run: RunTool) -> list[str]:
        items: list[Any] = [{"role": "user", "content": task}]
        offered: Any = [{"type": "function"} | tool for tool in tools]
        texts = []
        for _ in range(MOST_TURNS):
            with self.openai.responses.stream(model="any", input=items, tools=offered) as events:
                response = events.get_final_response()
            texts.append(response.output_text)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                break
            items += [item.model_dump(warnings=False) for item in response.output]
            for call in calls:
                result = run(call.name, json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return texts

    def messages_loop(self, task: str, tools: list[Tool], run: RunTool) -> list[str]:
        messages: list[Any] = [{"role": "user", "content": task}]
        offered: Any = [
            {"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in tools
        ]
        texts = []
        for _ in range(MOST_TURNS):
            with self.anthropic.messages.stream(
                model="any", max_tokens=4096, messages=messages, tools=offered
            ) as events:
                content = events.get_final_message().content
            texts.append("".join(block.text for block in content if block.type == "text"))
            calls = [block for block in content if block.type == "tool_use"]
            if not calls:
                break
            results = [{"type": "tool_result", "tool_use_id": c.id, "content": run(c.name, c.input)} for c in calls]
            messages += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
        return texts
