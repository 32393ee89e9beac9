"""Ways to damage a valid file. Random bytes rarely get past a parser, so most keep the syntax whole."""

import json
import re

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

INTEGERS = [0, 1, -1, 2, 3, 7, 16, -100, 255, 2**31 - 1, 2**40, -(2**63)]
FLOATS = [0.0, -1.0, 1e-45, 3e38, float("inf"), float("nan")]


def damage_bytes(content, random):
    start = random.randrange(len(content))
    end = start + random.choice([1, 1, 2, 8, 50])
    return random.choice(
        [
            content[:start],
            content[:start] + content[end:],
            content[:end] + content[start:],
            content[:start] + random.randbytes(end - start) + content[end:],
            content[:start] + bytes([content[start] ^ 1 << random.randrange(8)]) + content[start + 1 :],
        ]
    )


def damage_proto(content, kind, random):
    """Drop, repeat or change one field anywhere in the message."""
    root = kind.FromString(content)
    fields = list(_fields(root))
    message, field, value = random.choice(fields)
    words = [x for _, _, x in fields if isinstance(x, str)]
    is_list = hasattr(value, "append")
    if random.random() < 0.15:
        message.ClearField(field.name)
    elif is_list and (field.message_type or random.random() < 0.4):
        index = random.randrange(len(value))
        value.append(value[index]) if random.random() < 0.5 else value.pop(index)
    elif field.message_type:
        value.pop(random.choice(sorted(value))) if hasattr(value, "keys") else value.Clear()
    else:
        new = _other(field, value[0] if is_list else value, words, random)
        try:
            if is_list:
                value[random.randrange(len(value))] = new
            else:
                setattr(message, field.name, new)
        except ValueError:  # too large for the field
            message.ClearField(field.name)
    return root.SerializeToString(deterministic=True)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if isinstance(value, Message):
            yield from _fields(value)
        elif field.message_type:
            for inner in [value[key] for key in sorted(value)] if hasattr(value, "keys") else value:
                yield from _fields(inner) if isinstance(inner, Message) else ()


def _other(field, value, words, random):
    if isinstance(value, str):
        return random.choice(["", "é", *words])
    if isinstance(value, bytes):
        return damage_bytes(value, random) if value else b"?"
    if field.type == FieldDescriptor.TYPE_BOOL:
        return not value
    return random.choice(FLOATS if isinstance(value, float) else [*INTEGERS, value + 1, value - 1])


def damage_json(content, random):
    """Drop or change one value anywhere in the document."""
    root = json.loads(content)
    places, pending = [], [root]
    while pending:
        parent = pending.pop()
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            pending += [parent[key]] if isinstance(parent[key], dict | list) else []
    parent, key = random.choice(places)
    if random.random() < 0.2:
        del parent[key]
    else:
        other, other_key = random.choice(places)
        neighbour = json.loads(json.dumps(other[other_key]))
        parent[key] = random.choice([None, True, "", "é\0", [], {}, neighbour, *INTEGERS[::2], *FLOATS])
    return json.dumps(root).encode()


def damage_text(content, random):
    """Drop one line, or change one word or number."""
    lines = content.decode().splitlines()
    index = random.randrange(len(lines))
    words = list(re.finditer(r"[\w.-]+", lines[index]))
    if not words or random.random() < 0.2:
        del lines[index]
    else:
        word = random.choice(words)
        others = [*INTEGERS, *FLOATS] if word[0][-1].isdigit() else re.findall(r"\w+", content.decode())
        lines[index] = f"{lines[index][: word.start()]}{random.choice(others)}{lines[index][word.end() :]}"
    return "\n".join(lines).encode()
