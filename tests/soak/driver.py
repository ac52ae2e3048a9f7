"""Runs a generator of random programs at length, and shrinks each failure to a few lines.

A program is a list of lines of Python. A generator gives two functions: `draw(random)` makes a
program, and `check(lines)` runs it beside its oracle. Program number n of a run has the seed
`seed + n`, so `--seed` with `--count 1` repeats any one of them.
"""

import argparse
import faulthandler
import re
import secrets
import traceback
from collections import Counter
from random import Random
from typing import NamedTuple

_HANG_SECONDS = 900
_ASSIGNMENT = re.compile(r"\s*(\w+) = (.*)")


class Skipped(Exception):
    """There is nothing to compare. The message says why, and runs are counted by it."""


class Failure(NamedTuple):
    seed: int
    lines: list[str]
    error: Exception

    def __str__(self):
        report = "".join(traceback.format_exception(self.error, limit=-3))
        return "\n".join([f"# seed {self.seed}", *self.lines, report])


def soak(draw, check, seeds, counts=None):
    """Yields each failure, shrunk. `counts` gains one for the outcome of each program."""
    counts = Counter() if counts is None else counts
    for seed in seeds:
        lines, failure = draw(Random(seed)), None
        try:
            check(lines)
            counts["agreed"] += 1
        except Skipped as reason:
            counts[str(reason)] += 1
        except Exception as error:
            counts["failed"] += 1
            failure = Failure(seed, lines, error)
        if failure:
            yield shrink(failure, check)


def shrink(failure, check):
    """Simplifies the program for as long as it raises the same type of error."""
    while True:
        before = failure
        for number in reversed(range(len(failure.lines))):
            for lines in _without_line(failure.lines, number):
                try:
                    check(lines)
                except Exception as error:
                    if type(error) is type(failure.error):
                        failure = Failure(failure.seed, lines, error)
                        break
        if failure is before:
            return failure


def _without_line(lines, number):
    """The line is left out; then, if it is a function's `b = g(a)`, later lines use `a` for `b`."""
    head, tail = lines[:number], lines[number + 1 :]
    yield head + tail
    if lines[number].startswith(" ") and (assignment := _ASSIGNMENT.fullmatch(lines[number])):
        defined = {match[1] for line in head if (match := _ASSIGNMENT.fullmatch(line))}
        for operand in dict.fromkeys(re.findall(r"\w+", assignment[2])):
            if operand in defined:
                yield head + [re.sub(rf"\b{assignment[1]}\b", operand, line) for line in tail]


def command_line(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--count", type=int, default=1000, help="how many programs")
    parser.add_argument("--seed", type=int, help="of the first program; by default a fresh one")
    return parser


def main(draw, check, options):
    """Prints failures as they come, and then the counts. Gives the exit status."""
    first = secrets.randbelow(10**12) if options.seed is None else options.seed
    counts = Counter()
    faulthandler.enable()

    def seeds():
        for number in range(options.count):
            if number % 500 == 0:
                print(f"seed {first + number}: {number} of {options.count}", flush=True)
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            yield first + number

    for failure in soak(draw, check, seeds(), counts):
        print(failure, flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:7} {outcome}")
    return int(counts["failed"] > 0)
