"""The search's shortcuts change nothing: it agrees with trying every order of devices."""

from collections import Counter
from itertools import permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from bayplan._objects.devices import Attribute
from bayplan._plugins.dynamic_resources.pools import Budget
from bayplan._plugins.dynamic_resources.requests import ALL, DeviceRequests, SubRequest
from bayplan._plugins.dynamic_resources.search import CandidateDevice, DeviceSearch

VALUES = [None, Attribute(number=0), Attribute(number=1), Attribute(flag=True)]
COUNTER = Budget(True, "set", "memory")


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
    kind = st.builds(
        CandidateDevice,
        st.tuples(*[st.sampled_from([True, True, False])] * number),
        st.tuples(*[st.sampled_from(VALUES)] * 3),
        st.just(""),
        st.frozensets(st.integers(0, 8), max_size=1),
        st.sampled_from([(), (), ((COUNTER, 1),), ((COUNTER, 2),)]),
        st.none(),
        st.integers(0, 1),
    )
    kinds = draw(st.lists(kind, min_size=1, max_size=6))
    candidates = draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=6))
    rooms = [{COUNTER: draw(st.integers(1, 5))} for _ in range(2)]
    for at in draw(st.sets(st.integers(0, len(candidates) - 1), max_size=2)):
        capacity = Budget(False, str(at), "memory")
        shares = tuple(((capacity, draw(st.integers(1, 2))),) for _ in range(number))
        candidates[at] = candidates[at]._replace(shares=shares)
        rooms[candidates[at].pool][capacity] = draw(st.integers(2, 4))
    taken = [draw(st.integers(0, 4)) == 4 for _ in candidates]
    distinct = draw(st.frozensets(st.integers(0, 2), max_size=1))
    return DeviceRequests(tuple(requests), ("a", "b", "c"), distinct), candidates, taken, rooms


def exhaustive(requests, problem, picks=()):
    if not requests:
        return picks
    for option in requests[0]:
        matching = [at for at, each in enumerate(problem[1]) if each.selected[option.number]]
        orders = permutations(matching, option.amount) if option.amount else [matching]
        for order in filter(None, orders):
            more = (*picks, *((option, at) for at in order))
            if is_sound(more, *problem) and (found := exhaustive(requests[1:], problem, more)):
                return found
    return None


def is_sound(picks, needs, candidates, taken, rooms):
    used = [Counter(), Counter()]
    for index, (option, at) in enumerate(picks):
        device = candidates[at]
        rivals = [other for other, where in picks[:index] if where == at]
        if not (device.shares and rivals):
            used[device.pool].update(dict(device.counters))
        if device.shares:
            used[device.pool].update(dict(device.shares[option.number]))
            rivals = []
        if any(r.claim == option.claim for r in rivals) if option.admin else rivals or taken[at]:
            return False
        if option.number in device.tainted:
            return False
    for bound in range(3):
        values = [candidates[at].values[bound] for o, at in picks if bound in o.constraints]
        different = len(values) if bound in needs.distinct else min(len(values), 1)
        if None in values or len(set(values)) != different:
            return False
    return all(some <= Counter(room) for some, room in zip(used, rooms, strict=True))


@settings(max_examples=300)
@given(problems())
def test_the_first_solution_is_found(problem):
    needs, candidates, taken, rooms = problem
    found = DeviceSearch(needs, candidates, taken, None, lambda: None, rooms).run()
    assert found == exhaustive(needs.requests, problem)
