"""The valid calls that gems may leave to stock: one list for each device type, in expected_fallbacks/.

`pytest --record-fallbacks=LOG` logs what a run finds, and `python -m tests.conformance.fallbacks LOG` adds
that to the lists. The two are apart so that the run may be parallel, be cut off, or be on another machine.
"""

import argparse
import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from .calls import DTYPES, FLOATS, INTEGERS, short, stem

LISTS = Path(__file__).with_name("expected_fallbacks")
HEADER = """\
# The valid calls that gems leaves to stock. docs/testing.md explains the columns, and how to add lines.
# overloads | reason | which calls | dtypes
"""
NEVER_EXPECTED = "kernel failed to compile"
DTYPE_GROUPS = {
    "any": [*map(short, DTYPES)],
    "floats": [*map(short, FLOATS)],
    "integers": [*map(short, INTEGERS)],
}


class Fallback(NamedTuple):
    overload: str
    reason: str
    calls: str  # "all" or "some" of the ordinary calls, those with an "empty" tensor, or a kind of case
    dtype: str


def _is_implied(fallback, listed):
    return fallback.calls in ("some", "empty") and fallback._replace(calls="all") in listed


def parse(text):
    found = set()
    for line in text.splitlines():
        if line and not line.startswith("#"):
            overloads, reason, calls, words = line.split(" | ")
            dtypes = [dtype for word in words.split() for dtype in DTYPE_GROUPS.get(word, [word])]
            found |= {
                Fallback(overload, reason, each, dtype)
                for overload in overloads.split()
                for each in calls.split()
                for dtype in dtypes
            }
    return found


def _dtypes_text(dtypes):
    words, rest = [], set(dtypes)
    for word, group in DTYPE_GROUPS.items():
        if rest.issuperset(group):
            words.append(word)
            rest -= set(group)
    return " ".join(words + sorted(rest))


def render(fallbacks):
    """As few lines as say the same, with the forms of one op together."""
    dtypes, calls, overloads = defaultdict(set), defaultdict(list), defaultdict(list)
    for each in fallbacks:
        if not _is_implied(each, fallbacks):
            dtypes[each.overload, each.reason, each.calls].add(each.dtype)
    for (overload, reason, which), group in sorted(dtypes.items()):
        calls[overload, reason, _dtypes_text(group)].append(which)
    for (overload, reason, words), group in calls.items():
        overloads[stem(overload), reason, " ".join(group), words].append(overload)
    return "".join(f"{' | '.join((' '.join(group), *key[1:]))}\n" for key, group in sorted(overloads.items()))


@functools.cache
def expected(device):
    path = LISTS / f"{device}.txt"
    return frozenset(parse(path.read_text()) if path.exists() else ())


def unexpected(found, listed):
    return {each for each in found if each not in listed and not _is_implied(each, listed)}


def log(path, device, fallbacks):
    """Appends a line in one write: workers can share the file, and a killed run keeps what it had found."""
    wanted = sorted(each for each in fallbacks if each.reason != NEVER_EXPECTED)
    line = json.dumps({"device": device, "fallbacks": wanted})
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def merge(logs, folder=LISTS):
    """Adds to the lists, and never drops an entry: it may be from another mode or another torch."""
    found = defaultdict(set)
    for path in logs:
        for entry in map(json.loads, path.read_text().splitlines()):
            found[entry["device"]] |= {Fallback(*each) for each in entry["fallbacks"]}
    for device, fallbacks in found.items():
        path = folder / f"{device}.txt"
        listed = parse(path.read_text()) if path.exists() else set()
        path.write_text(HEADER + render(listed | fallbacks))
        print(f"{path}: {len(unexpected(fallbacks, listed))} new")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Adds logged fallbacks to the lists of expected ones.")
    parser.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="from pytest --record-fallbacks")
    merge(parser.parse_args().logs)
