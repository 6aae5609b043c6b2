"""Checks each line of a file against the schema, and that the schema names each of its members."""

import json
import sys

from jsonschema import Draft202012Validator


def unique(members):
    assert len(dict(members)) == len(members), f"a key is repeated in {members}"
    return dict(members)


def refuse(number):
    sys.exit(f"{number} is not a number that every reader holds exactly")


def parts(part, line):
    """The parts of the schema that apply to the line."""
    yield part
    if "$ref" in part:
        yield from parts(schema["$defs"][part["$ref"].split("/")[-1]], line)
    for case in part.get("allOf", []):
        if all(line.get(name) == test["const"] for name, test in case["if"]["properties"].items()):
            yield from parts(case["then"], line)


schema = json.load(open(sys.argv[1]))
validator = Draft202012Validator(schema)
for text in open(sys.argv[2], encoding="utf-8", newline="\n"):
    line = json.loads(text, object_pairs_hook=unique, parse_float=refuse, parse_constant=refuse)
    validator.validate(line)
    unknown = set(line).difference(*(part.get("properties", []) for part in parts(schema, line)))
    assert not unknown, f"the schema lacks {unknown} of {text}"
