import pytest

from jobtracker.domain.outage import Outage
from jobtracker.domain.units import SECOND

# Each place is 10 s. A letter is a failure with that cause, a dot a success, and a space no use. An end is in seconds.
CASES = {
    "no failure, no news": (".....", []),
    "a lasting failure is told once": ("aaaaaa", ["a"]),
    "its end is told once, without the time that it took to be sure": ("..aaa.......", ["a", 30]),
    "failures between successes are one outage": ("a.a..a..a....", ["a", 90]),
    "causes that take turns are each told once": ("ababab", ["a", "b"]),
    "causes that never repeat are not all told": ("abcdefgh", list("abcde")),
    "a later outage is news again": ("a....a....", ["a", 10, "a", 10]),
    "so is one of a part that is seldom used": ("a.     a", ["a", "a"]),
    "but not if it never worked in between": ("a      a", ["a"]),
}


@pytest.mark.parametrize(("uses", "wanted"), CASES.values(), ids=list(CASES))
def test_what_is_told_of_an_outage(uses, wanted):
    outage, told = Outage(), []
    for step, use in enumerate(uses):
        now = step * 10 * SECOND
        if use.isalpha() and outage.failed(use, now):
            told.append(use)
        elif use == "." and (lasted := outage.worked(now)):
            told.append(lasted // SECOND)
    assert told == wanted
