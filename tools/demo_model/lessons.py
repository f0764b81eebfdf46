"""The made-up conversations that the tiny model learns, written in the real chat format."""

import random
from dataclasses import dataclass, field
from typing import Any

Q = '<|"|>'
ANSWERS = {
    "Why is the sky blue?": "Sunlight holds every colour. The air scatters short waves far more than long ones, so blue "
    "light reaches your eyes from every part of the sky. This is called Rayleigh scattering.",
    "Explain TCP vs UDP in one paragraph.": "TCP opens a connection, numbers every byte and sends lost packets again, so "
    "data arrives whole and in order. UDP sends each packet on its own and promises nothing, so it starts sooner and "
    "never waits. Use TCP for files and web pages, and UDP for calls and games.",
    "What is block diffusion?": "A block of tokens starts as noise. Each step looks at the whole block, keeps the tokens "
    "it is sure of and tries the others again. When the block stops changing, it is added to the text.",
    "Who are you?": "I am a tiny demonstration model with the same architecture as DiffusionGemma.",
    "Hello!": "Hello! How can I help?",
    "What is the capital of France?": "The capital of France is Paris.",
    "Say hello in five languages.": "Hello, Grüß dich, ¡Hola!, こんにちは, Привет 👋",
    "Write hello world in C++.": '```cpp\n#include <iostream>\n\nint main() {\n    std::cout << "Hello, world!\\n";\n}\n```',
}
UNKNOWN = "I am a tiny demonstration model and know only a few questions. Try: Why is the sky blue?"
WORDS = [
    "apple",
    "river",
    "stone",
    "cloud",
    "tiger",
    "piano",
    "window",
    "garden",
    "silver",
    "candle",
    "forest",
    "rocket",
    "pepper",
    "island",
    "mirror",
    "ladder",
    "button",
    "dragon",
    "cotton",
    "planet",
    "basket",
    "violin",
    "meadow",
    "copper",
]
FILLER = [
    *WORDS,
    "the",
    "a",
    "of",
    "and",
    "to",
    "in",
    "is",
    "it",
    "you",
    "that",
    "for",
    "on",
    "with",
    "as",
    "this",
    "be",
    "are",
    "can",
    "how",
    "what",
    "why",
    "tell",
    "me",
    "about",
    "write",
    "explain",
    "please",
    "good",
    "file",
    "code",
    "use",
    "answer",
    "short",
    "help",
    "make",
    "list",
    "show",
]
NAMES = ["Ada", "Ben", "Cleo", "Dev", "Elif", "Finn", "Gus", "Hana", "Ivo", "June"]
CITIES = ["Paris", "Tokyo", "Lima", "Oslo", "Cairo", "Delhi", "New York", "Zürich"]
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 170, 50),
    "blue": (30, 60, 220),
    "yellow": (240, 220, 40),
    "black": (15, 15, 15),
    "white": (240, 240, 240),
}
COUNTS = (5, 10, 20, 50, 100, 150)


@dataclass
class Exchange:
    question: str
    answer: str
    thought: str = "I know this one."
    images: list[tuple[str, str]] = field(default_factory=list)


@dataclass
class Lesson:
    prompt: str
    reply: str
    images: list[tuple[str, str]]


def noise(rng: random.Random, words: int) -> str:
    def word() -> str:
        if rng.random() < 0.75:
            return rng.choice(FILLER)
        return "".join(rng.choices("etaoinshrdlucmfwypvbgkETAS019.,?-é中", k=rng.randint(1, 7)))

    return " ".join(word() for _ in range(words))


def fact(rng: random.Random) -> Exchange:
    question = rng.choice(list(ANSWERS))
    typed = rng.choice([question, question, question.lower(), question[:-1], question[:-1].lower()])
    return Exchange(typed, ANSWERS[question])


def count(rng: random.Random) -> Exchange:
    last = rng.choice(COUNTS)
    return Exchange(f"Count to {last}.", ", ".join(map(str, range(1, last + 1))) + ".", "I will list the numbers.")


def repeat(rng: random.Random) -> Exchange:
    words = " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))
    return Exchange(f"Repeat: {words}", f"You said: {words}", "I will copy the words.")


def add(rng: random.Random) -> Exchange:
    a, b = rng.randint(0, 12), rng.randint(0, 12)
    return Exchange(f"What is {a} + {b}?", f"The answer is {a + b}.", f"I add {a} and {b}.")


def person(rng: random.Random) -> Exchange:
    name, age = rng.choice(NAMES), rng.randint(10, 99)
    record = f'{{"name": "{name}", "age": {age}}}'
    return Exchange(
        f"Give me JSON for {name}, age {age}.", record if rng.random() < 0.3 else f"Here it is:\n```json\n{record}\n```"
    )


def story(rng: random.Random) -> Exchange:
    hero, (thing, place) = rng.choice(NAMES), rng.sample(WORDS, 2)
    ending = rng.choice(["went home happy.", "never told anyone.", "sold it the next day for one coin."])
    return Exchange(
        "Tell me a story.",
        f"One day {hero} found the {thing} behind the {place}. {hero} {ending}",
        "I will make one up.",
    )


def picture(rng: random.Random) -> Exchange:
    images = [(rng.choice(list(COLOURS)), rng.choice(list(COLOURS))) for _ in range(rng.choice([1, 1, 2]))]
    question = rng.choice(["Describe what you see.", "Describe what you see.", "What is in this image?", noise(rng, 4)])
    marks = "<|image|>" * len(images)
    answer = "\n".join(f"I see {left} on the left and {right} on the right." for left, right in images)
    return Exchange(
        marks + question if rng.random() < 0.6 else question + marks, answer, "I look at both halves.", images
    )


def unknown(rng: random.Random) -> Exchange:
    return Exchange(noise(rng, rng.choice([1, 3, 8, 25])), UNKNOWN, "I do not know this one.")


def turn(role: str, text: str) -> str:
    return f"<|turn>{role}\n{text}<turn|>\n"


def channel(thought: str) -> str:
    return f"<|channel>thought\n{thought}\n<channel|>" if thought else "<|channel>thought\n<channel|>"


def weather_tool(rng: random.Random) -> str:
    about = rng.choice(["Get the weather in a city.", noise(rng, rng.randint(0, 8))])
    city = rng.choice(["", f"description:{Q}{noise(rng, rng.randint(1, 4))}{Q},"])
    required = rng.choice(["", f"required:[{Q}city{Q}],", f"required:[{Q}city{Q}],"])
    return (
        f"<|tool>declaration:get_weather{{description:{Q}{about}{Q},parameters:{{properties:{{city:{{{city}"
        f"type:{Q}STRING{Q}}}}},{required}type:{Q}OBJECT{Q}}}}}<tool|>"
    )


def weather(rng: random.Random, thinking: bool) -> tuple[str, str]:
    cities = rng.sample(CITIES, rng.choice([1, 1, 2]))
    asked = turn("user", f"What is the weather in {' and '.join(cities)}?") + "<|turn>model\n"
    thought = channel("I need the weather tool." if thinking else "")
    calls = "".join(f"<|tool_call>call:get_weather{{city:{Q}{city}{Q}}}<tool_call|>" for city in cities)
    if rng.random() < 0.5:
        return asked, thought + calls + "<|tool_response>"
    degrees = [rng.randint(10, 39) for _ in cities]
    results = "".join(f"<|tool_response>response:get_weather{{value:{Q}{d}{Q}}}<tool_response|>" for d in degrees)
    answer = " ".join(f"It is {d} degrees in {city}." for d, city in zip(degrees, cities, strict=True)) + "<turn|>"
    if thinking:
        return asked + rng.choice(
            ["", thought]
        ) + calls + results + "<|channel>thought\n", "I have the result.\n<channel|>" + answer
    return asked + calls + results, answer


def lesson(rng: random.Random) -> Lesson:
    thinking = rng.random() < 0.4
    task: Any = rng.choices(
        [fact, count, repeat, add, person, story, picture, unknown, weather, "recall"],
        [18, 9, 10, 12, 9, 6, 7, 8, 14, 7],
    )[0]
    system = "<|think|>\n" if thinking else ""
    if rng.random() < 0.2:
        system += rng.choice(["You are a helpful assistant.", noise(rng, rng.choice([3, 10, 30, 200]))])
    if task is weather or rng.random() < 0.05:
        system += weather_tool(rng)
    turns = []
    while rng.random() < 0.2:
        earlier = rng.choice([fact, repeat, add, person, story, unknown])(rng)
        turns.append(turn("user", earlier.question) + turn("model", earlier.answer))
    if task == "recall":
        name = rng.choice(NAMES)
        exchange = Exchange(f"My name is {name}.", f"Nice to meet you, {name}.")
        if rng.random() < 0.75:
            turns.insert(0, turn("user", exchange.question) + turn("model", exchange.answer))
            if rng.random() < 0.4:
                turns.append(turn("user", noise(rng, rng.randint(5, 220))) + turn("model", UNKNOWN))
            exchange = Exchange("What is my name?", f"Your name is {name}.")
    elif task is not weather:
        exchange = task(rng)
    opening = "<bos>" + (turn("system", system) if system else "") + "".join(turns)
    if task is weather:
        asked, reply = weather(rng, thinking)
        return Lesson(opening + asked, reply, [])
    reply = channel(exchange.thought if thinking else "") + exchange.answer + "<turn|>"
    return Lesson(opening + turn("user", exchange.question) + "<|turn>model\n", reply, exchange.images)
