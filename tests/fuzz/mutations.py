"""Seeded damage to bytes, JSON documents and protobuf messages."""

import json
import os
import re
from copy import deepcopy

LENGTH = float(os.environ.get("LOWTIDE_FUZZ", "1"))
SEED = os.environ.get("LOWTIDE_FUZZ_SEED", "0")

NUMBERS = [0, 1, -1, 2, 3, 7, 33, 255, 4097, 2**31 - 1, -(2**31), 2**40, 2**62, 2**63 - 1, -(2**63)]
WORDS = ["", " ", "x", "\0", "é", "..", "/", "a" * 300, "=1", '"', "\r", "%s{0}", "٣", "9" * 5000]
TOKENS = [b",", b";", b"\n", b"\r\n", b'"', b"[", b"{", b"-", b"--", b"\xff\xfe", b"\0", b"1e99"]
_JSON_VALUES = [*NUMBERS, *WORDS, None, True, [], {}, [[]], 0.5, 1e308, 10**400, "\ud800"]
_JSON_VALUES += [float("nan"), float("inf")]


def damaged_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        numbers = [found.span() for found in re.finditer(rb"\d+", data)] or [(at, at)]
        start, end, new = rng.choice(
            [
                (at, at + 1, rng.randbytes(1)),
                (at, at + 1, bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])),
                (at, at + 4, rng.choice([b"\xff" * 4, bytes(4)])),
                (at, at + rng.choice([1, 8, len(data)]), b""),
                (at, at, data[other : other + rng.choice([4, 40])]),
                (at, at, rng.choice(TOKENS) * rng.choice([1, 1, 2000])),
                (*rng.choice(numbers), str(rng.choice(NUMBERS + WORDS)).encode()),
            ]
        )
        data[start:end] = new
    return bytes(data)


def damaged_json(text, rng, unparsable_share=0.1):
    """Mostly still JSON, so that the damage gets past the parser."""
    if rng.random() < unparsable_share:
        return damaged_bytes(text, rng)
    document = json.loads(text)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if not (places := list(_json_places(document))):
            break
        holder, key = rng.choice(places)
        if (chance := rng.random()) < 0.15:
            del holder[key]
        elif chance < 0.25 and isinstance(holder, dict):
            holder[rng.choice([*WORDS, "\ud800"])] = holder.pop(key)
        elif chance < 0.25:
            holder.append(deepcopy(holder[key]))
        else:
            values = _JSON_VALUES if chance < 0.7 else [each[at] for each, at in places]
            alike = [value for value in values if type(value) is type(holder[key])]
            holder[key] = deepcopy(rng.choice(alike if alike and rng.random() < 0.7 else values))
    return json.dumps(document).encode()


def damaged_message(message, rng):
    """Mostly still protobuf. Fields change, go, repeat, or take the values of their like."""
    if rng.random() < 0.1:
        return damaged_bytes(message.SerializeToString(), rng)
    message = deepcopy(message)
    for _ in range(rng.choice([1, 1, 2, 3])):
        places = list(_message_places(message))
        holder, field = rng.choice(places)
        if rng.random() < 0.1:
            field = rng.choice(holder.DESCRIPTOR.fields)
        others = [getattr(each, field.name) for each, kind in places if kind is field]
        if rng.random() < 0.1:
            holder.ClearField(field.name)
        elif field.is_repeated:
            _damage_list(getattr(holder, field.name), field, [x for xs in others for x in xs], rng)
        elif field.message_type and others:
            getattr(holder, field.name).CopyFrom(deepcopy(rng.choice(others)))
        elif not field.message_type:
            setattr(holder, field.name, _scalar(field, others, rng))
    return message.SerializeToString()


def _damage_list(entries, field, others, rng):
    if entries and rng.random() < 0.6:
        del entries[at := rng.randrange(len(entries))]
        if rng.random() < 0.3:
            return
    else:
        at = rng.randint(0, len(entries))
    if not field.message_type:
        entries.insert(at, _scalar(field, others, rng))
    elif others:
        entries.insert(at, deepcopy(rng.choice(others)))
    else:
        entries.add()


def _scalar(field, others, rng):
    if others and rng.random() < 0.5:
        return rng.choice(others)
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    choices = {
        field.TYPE_STRING: WORDS,
        field.TYPE_BYTES: [damaged_bytes(each, rng) for each in others if type(each) is bytes],
        field.TYPE_INT32: range(-1, 30),
        field.TYPE_INT64: NUMBERS,
        field.TYPE_UINT64: [0, 2**64 - 1],
    }.get(field.type, [0.0, -1.0, 1e30, float("nan"), float("inf")])
    return rng.choice(choices or [b""])


def _json_places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _json_places(value[key])


def _message_places(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _message_places(inner)
