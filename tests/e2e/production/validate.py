"""Reads {"schemas", "valid", "invalid"}, and fails if a schema misjudges a [name, document]."""

import json
import sys
import tomllib

from jsonschema import Draft202012Validator

cases = json.load(sys.stdin)
for schema in cases["schemas"].values():
    Draft202012Validator.check_schema(schema)


def errors(name, document):
    if "toml" in document:
        document = tomllib.loads(document["toml"])
    validator = Draft202012Validator(cases["schemas"][name])
    return [
        f"{name}: {error.json_path}: {error.message}" for error in validator.iter_errors(document)
    ]


faults = [error for case in cases["valid"] for error in errors(*case)]
faults += [f"{case} is accepted" for case in cases["invalid"] if not errors(*case)]
sys.exit("\n".join(faults) or None)
