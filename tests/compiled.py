"""Reading the text of a compiled program."""

import math
import re

_COLLECTIVE = re.compile(
    r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)\S*\("
)


def _computations(text):
    return dict(re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", text, re.S | re.M))


def _reachable(computations, names):
    found = set(names)
    for name in names:
        found |= _reachable(
            computations, set(re.findall(r"%([\w.-]+)", computations[name])) & computations.keys()
        )
    return found


def sizes(text, dtype=r"\w+"):
    """The number of entries of each array named in `text`."""
    return [
        math.prod(map(int, filter(None, shape.split(","))))
        for shape in re.findall(dtype + r"\[([\d,]*)\]", text)
    ]


def traffic_per_round(text):
    """The entries exchanged in one pass of the innermost loop that picks violators."""
    computations = _computations(text)
    loops = re.findall(r" while\(.*condition=%([\w.-]+), body=%([\w.-]+)", text)
    bodies = ["\n".join(computations[name] for name in _reachable(computations, loop)) for loop in loops]
    one_round = min((body for body in bodies if "TopK" in body), key=len)
    return sum(sum(sizes(shapes)) for shapes in _COLLECTIVE.findall(one_round))


def most_rows(text, features):
    """The most rows of `features` floats that one device holds as a matrix, or receives in any shape."""
    received = re.findall(rf"f32\[[\d,]*\b{features}\b[\d,]*\]", " ".join(_COLLECTIVE.findall(text)))
    return max(sizes(" ".join(received + re.findall(rf"f32\[\d+,{features}\]", text)))) // features
