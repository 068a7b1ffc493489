"""The search's shortcuts change nothing: it agrees with trying every order of devices."""

from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._objects.devices import Attribute
from bayplan._plugins.dynamic_resources.requests import ALL, DeviceRequests, SubRequest
from bayplan._plugins.dynamic_resources.search import CandidateDevice, Search

VALUES = [None, Attribute(number=0), Attribute(number=1), Attribute(flag=True)]


@st.composite
def problems(draw):
    requests, claim, number = [], 0, 0
    for _ in range(draw(st.integers(1, 3))):
        options = []
        for _ in range(draw(st.integers(1, 2))):
            amount, admin = draw(st.sampled_from([1, 1, 2, 3, ALL])), draw(st.integers(0, 4)) == 4
            bound = (claim,) if amount != ALL and draw(st.booleans()) else ()
            options.append(SubRequest(number, claim, "", "", (), (), amount, admin, bound))
            number += 1
        requests.append(tuple(options))
        claim += draw(st.booleans())
    selected = st.tuples(*[st.sampled_from([True, True, False])] * number)
    values = st.tuples(*[st.sampled_from(VALUES)] * 3)
    kinds = draw(st.lists(st.builds(CandidateDevice, selected, values, st.just("")), min_size=1))
    candidates = draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=6))
    taken = [draw(st.integers(0, 4)) == 4 for _ in candidates]
    return DeviceRequests(tuple(requests), ("a", "b", "c")), candidates, taken


def exhaustive(requests, candidates, taken, picks=()):
    if not requests:
        return picks
    for option in requests[0]:
        matching = [at for at, each in enumerate(candidates) if each.selected[option.number]]
        orders = permutations(matching, option.amount) if option.amount else [matching]
        for order in filter(None, orders):
            more = (*picks, *((option, at) for at in order))
            if is_sound(more, candidates, taken) and (
                found := exhaustive(requests[1:], candidates, taken, more)
            ):
                return found
    return None


def is_sound(picks, candidates, taken):
    for index, (option, at) in enumerate(picks):
        rivals = [other for other, where in picks[:index] if where == at]
        if any(r.claim == option.claim for r in rivals) if option.admin else rivals or taken[at]:
            return False
    for bound in range(3):
        values = {candidates[at].values[bound] for o, at in picks if bound in o.constraints}
        if None in values or len(values) > 1:
            return False
    return True


@settings(max_examples=200)
@given(problems())
def test_the_first_solution_is_found(problem):
    needs, candidates, taken = problem
    found = Search(needs, candidates, taken, None, lambda: None).run()
    assert found == exhaustive(needs.requests, candidates, taken)
