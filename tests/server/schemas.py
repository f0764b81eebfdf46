"""Seeded schemas that use every keyword that fresco enforces."""

FORMATS = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uri", "uuid"]
PATTERNS = [r"^[A-Z]{2}-\d{3,5}$", r"ab+c", r"^(?!x)[x-z]+$", r'^"\\.$', r"^(é|😀){2}", r"^#?([a-f0-9]{2}){3}$"]
NAMES = ["id", "Name", "first name", "città", 'q"uote', "a:b", "", "items", "\n", "type", "x.y", "0"]
CONSTANTS = [None, True, 0, -1.5, "", "red", 'a"b\\', "日本", [1, [2]], {"k": {"v": None}}, 2**53 + 1]


def number(rng):
    low = rng.choice([-1000, -7, 0, 0.25, 3, 10**9])
    schema = {"type": rng.choice(["integer", "number"])}
    if rng.random() < 0.7:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.7:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = low + rng.choice([8, 12.5, 1000])
    if rng.random() < 0.2:
        schema["multipleOf"] = rng.choice([2, 3, 7, 0.25])  # jsonschema divides doubles, which is exact for these
    return schema


def string(rng):
    least = rng.choice([0, 1, 6, 40])
    options = [
        {},
        {"minLength": least, "maxLength": least + rng.choice([0, 3, 100])},
        {"pattern": rng.choice(PATTERNS)},
        {"pattern": "^[a-c]+-\\d+$", "minLength": 3 + least, "maxLength": 5 + least},
        {"format": rng.choice(FORMATS)},
        {"format": rng.choice(FORMATS)},
    ]
    return {"type": "string"} | rng.choice(options)


def scalar(rng):
    options = [
        {"type": "boolean"},
        {"type": ["null", "integer"]},
        {"enum": rng.sample(CONSTANTS, 4)},
        {"const": rng.choice(CONSTANTS)},
        {},
    ]
    return rng.choice([number(rng), string(rng), string(rng), rng.choice(options)])


def array(rng, depth):
    least = rng.choice([0, 1, 3])
    schema = {"type": "array", "items": value(rng, depth - 1), "minItems": least}
    if rng.random() < 0.5:
        schema["maxItems"] = least + rng.choice([0, 2])
    if rng.random() < 0.3:
        schema["prefixItems"] = [scalar(rng), scalar(rng)]
    elif rng.random() < 0.4:
        items = rng.choice([{"type": ["string", "number"]}, {"type": "integer"}, {"enum": ["a", "ab", 1, None]}])
        schema |= {"items": items, "uniqueItems": True}
    return schema


def record(rng, depth):
    names = rng.sample(NAMES, rng.randint(1, 4))
    return {
        "type": "object",
        "properties": {name: value(rng, depth - 1) for name in names},
        "required": [name for name in names if rng.random() < 0.8],
        "additionalProperties": rng.choice([False, False, True, scalar(rng)]),
    }


def value(rng, depth):
    if depth <= 0 or rng.random() < 0.3:
        return scalar(rng)
    tagged = [{"type": "object", "properties": {"kind": {"const": tag}}, "required": ["kind"]} for tag in "ab"]
    options = [
        record(rng, depth),
        array(rng, depth),
        {"anyOf": [value(rng, depth - 1), value(rng, depth - 1)]},
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        {"allOf": [{"$ref": "#/$defs/Shared"}]},
        {"oneOf": tagged},
        {"properties": {"a": {}, "b": {}}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        {"type": "string", "if": {"pattern": "^[A-Z]"}, "then": {"maxLength": 3}, "not": {"enum": ["", "Ada"]}},
        {"type": "object", "patternProperties": {"^[a-z]": scalar(rng)}, "minProperties": 2, "maxProperties": 3},
        {"type": "object", "dependentRequired": {"name": ["age"], "age": ["city"]}, "minProperties": 1},
        {"type": "object", "propertyNames": {"pattern": "^[a-z]+$"}, "additionalProperties": scalar(rng)},
    ]
    return rng.choice(options)


def schema(rng, must_be_object):
    root = record(rng, 2) if must_be_object or rng.random() < 0.6 else array(rng, 2)
    return root | {"$defs": {"Shared": record(rng, 1)}}
