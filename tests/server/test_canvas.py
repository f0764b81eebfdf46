"""Drafts, starting canvases, and questions that are answered in one step."""

import json
import math
import statistics
from pathlib import Path

import pytest

FIRST_STEP_TOLERANCE = 0.08  # parity's, for the probe model
QUESTIONS = json.loads(Path("tests/fuzz/seeds/questions.json").read_text())


def deltas(server, text, **fields):
    lines = server.ask(text, stream=True, max_tokens=200, diffusion_max_canvas_length=16, **fields).text.splitlines()
    return [json.loads(line[6:])["choices"][0]["delta"] for line in lines if line.startswith("data: {")]


def test_drafts_are_asked_for_and_change_nothing_else(demo):
    question = "Say hello in five languages."
    drafted = deltas(demo, question, x_diffusion_drafts=True)
    assert [delta for delta in drafted if "x-diffusion-draft" not in delta] == deltas(demo, question)
    content, places, last = "", [], None
    for delta in drafted:
        content += delta.get("content", "")
        if draft := delta.get("x-diffusion-draft"):
            assert draft["text"].encode()[: draft["committed"]] == content.encode()
            assert draft["text"] == content + "".join(span["text"] for span in draft["spans"] if not span["thought"])
            assert all(0 <= span["confidence"] <= 1 for span in draft["spans"])
            places.append((draft["block"], draft["step"]))
            last = draft["text"]
    assert last == content and places == sorted(set(places)) and places[-1][0] > 1


def test_a_fill_a_prediction_and_pinned_rows(demo):
    def answer(**fields):
        return demo.ask("Count to 5.", **fields).json["choices"][0]["message"]["content"]

    assert answer(fill="1, {{1}}, 3, 4, 5!") == "1, 2, 3, 4, 5!"
    assert answer(prediction={"type": "content", "content": "1, 2, 9, 4, 5."}) == "1, 2, 3, 4, 5."
    ids = demo.post("/tokenize", {"content": "<|channel>thought\n<channel|>7"}).json["tokens"]
    pins = {"diffusion_seed_canvas": ids, "diffusion_pinned": list(range(len(ids)))}
    assert answer(vllm_xargs=pins).startswith("7") and answer(diffusion_seed_canvas=ids).startswith("1")


@pytest.mark.parametrize(
    ("fields", "bound"),
    [
        ({"diffusion_seed_canvas": [1] * 257}, "at most 256"),
        ({"diffusion_seed_canvas": [1024]}, "0 to 1023"),
        ({"diffusion_seed_canvas": [1, 2], "diffusion_pinned": [2]}, "0 to 1"),
        ({"fill": "{{200}}, {{200}}"}, "256 rows"),
    ],
)
def test_what_does_not_fit_gets_the_bound(demo, fields, bound):
    refusal = demo.ask(**fields)
    assert refusal.status == 400 and bound in refusal.json["error"]["message"]


def test_answers_have_the_probabilities_of_transformers(serve_probe, layouts, device):
    server = serve_probe(*device)
    gaps = []
    for case in json.loads((layouts / "questions.json").read_text()):
        reply = server.post("/v1/systemone", QUESTIONS | {"seed": case["seed"]}).json
        urgent, team, mood = (reply["answers"][name] for name in QUESTIONS["questions"])
        found = [urgent["noul"], 1 - urgent["noul"], *map(team["probabilities"].get, ("sales", "billing", "other"))]
        found += mood["probabilities"].values()
        gaps += [abs(math.log(ours / theirs)) for ours, theirs in zip(found, case["probabilities"], strict=True)]
        assert reply["usage"]["input_tokens"] == case["prompt_tokens"]
    assert statistics.median(gaps) < FIRST_STEP_TOLERANCE, gaps


def test_answers_sum_up_their_draws(serve_probe):
    server = serve_probe()

    def answers(**fields):
        return server.post("/v1/systemone", QUESTIONS | fields).json["answers"]

    team, mood = (answers(samples=2)[name] for name in ("team", "mood"))
    assert server.metric("steps_per_block_sum") == server.metric("steps_per_block_count") == 4
    draws = [answers(seed=seed)["team"]["probabilities"]["sales"] for seed in (1, 2)]
    assert draws[0] != draws[1] and team["probabilities"]["sales"] == pytest.approx(statistics.mean(draws))
    assert team["confidence"] == max(team["probabilities"].values()) == team["probabilities"][team["choice"]]
    assert mood["score"] == pytest.approx(sum(int(level) * p for level, p in mood["probabilities"].items()))
    assert mood["legend"]["3"] == "furious"


@pytest.mark.parametrize(
    ("questions", "words"),
    [
        ({}, "1 to 128"),
        ({"a": {"type": "essay", "instructions": "?"}}, "noul, choice and score"),
        ({"a": {"type": "noul"}}, "questions.a.instructions"),
        ({"a": {"type": "score", "instructions": "?", "criteria": ["x"] * 11}}, "2 to 10"),
        ({"a": {"type": "choice", "instructions": "?", "criteria": {"x": None}}}, "2 to 26"),
        ({f"q{i}": {"type": "noul", "instructions": "?"} for i in range(100)}, "at most 256"),
    ],
)
def test_a_bad_question_gets_the_bound(demo, questions, words):
    refusal = demo.post("/v1/systemone", QUESTIONS | {"questions": questions})
    assert refusal.status == 400 and words in refusal.json["error"]["message"]
