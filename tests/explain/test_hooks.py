"""What a user's plugin can tell `explain`: codes, facts about scores, and fixes."""

import msgspec
import pytest

from bayplan import Plugin, Reject, Simulation, Suggestion
from bayplan.testing import node, pod
from tests import manual
from tests.explain.builders import explain, run


def fixes(answer):
    return [list(fix.changes) for fix in answer.fixes]


def label(key, value):
    return lambda manifest: manifest["metadata"].setdefault("labels", {}).update({key: value})


class Cooled(Plugin):
    def filter_node(self, cycle, node):
        if int(node.labels.get("fans", 0)) < 2:
            return Reject("node(s) were too hot", resolvable=False, code="TooHot")
        return None


def test_the_example_in_the_manual_is_combined_with_a_built_in_fix():
    exec(manual.block("plugins.md", "python", "Explaining"), names := {})
    answer = explain(node("n", taints=["a=b:NoSchedule"]), pod("p"), plugins=[names["NeedsOwner"]])
    assert [each.code for each in answer.pod_blockers] == ["OwnerMissing"]
    assert fixes(answer) == [["give the pod an owner label", "tolerate the taint a=b:NoSchedule"]]


def test_the_mildest_suggestion_that_works_is_offered_and_a_useless_one_is_not():
    class Advised(Cooled):
        def suggest_fixes(self, cycle, node, reason):
            yield Suggestion("paint it", label("colour", "blue"), target="node")
            for fans in "123":
                edit = label("fans", fans)
                yield Suggestion(f"fit {fans} to {node.name}", edit, target="node", topic="fans")

    answer = explain(node("n"), pod("p"), plugins=[Advised])
    assert fixes(answer) == [["fit 2 to n"]]
    assert [each.code for each in answer.nodes[0].blockers] == ["TooHot"]


@pytest.mark.parametrize(
    ("suggest", "note"),
    [
        (lambda: 1 / 0, 'SuggestFixes plugin "Broken": ZeroDivisionError'),
        (lambda: ["add fans"], "expected Suggestions"),
        (lambda: [Suggestion("x", print, target="rack")], "whose target is pod, node or replicas"),
        (lambda: [Suggestion("cool it", lambda pod: pod["fans"])], "could not try to cool it: Key"),
        (lambda: [Suggestion("cool it", label("fans", 2), target="node")], "put it in quotes"),
    ],
)
def test_a_broken_suggestion_is_a_note(suggest, note):
    class Broken(Cooled):
        def suggest_fixes(self, cycle, node, reason):
            return suggest()

    answer = explain(node("n"), pod("p"), plugins=[Broken])
    assert answer.fixes == ()
    assert [each for each in answer.notes if note in each]


def test_helpers_that_are_older_than_the_hooks_of_their_names_stay_helpers():
    class Old(Cooled):
        describe_score = "not even a method"

        def suggest_fixes(self, a, b, c):
            raise AssertionError

        def suggest_fix(self):
            raise AssertionError

    answer = Simulation([node("n"), pod("p")], plugins=[Old]).explain("p")
    assert (answer.fixes, answer.notes) == ((), ())


def test_a_later_hook_does_not_hide_the_helper_of_a_mixin():
    class Helpers:
        def describe_score(self, score):
            return f"{score} points"

    class Old(Plugin, Helpers):
        pass

    assert Old().describe_score(3) == "3 points"


def test_a_plugin_gives_the_facts_behind_its_score():
    class Fans(Plugin):
        def score_node(self, cycle, node):
            return 10 * int(node.labels["fans"])

        def describe_score(self, cycle, node):
            return f"has {node.labels['fans']} fans"

    both = node("a", labels={"fans": "3"}), node("b", labels={"fans": "1"})
    (difference,) = explain(*both, pod("p", node="b"), plugins=[Fans]).comparison.differences
    assert (difference.lead, difference.detail) == (20, "a has 3 fans; b has 1 fans")


def test_codes_are_in_the_json(capsys, tmp_path):
    objects = [node("n", cpu=1, taints=["a=b:NoSchedule"]), pod("p", cpu=2)]
    _, out, _ = run(capsys, tmp_path, objects, "explain", "p", "-o", "json")
    (answer,) = msgspec.json.decode(out)["pods"]
    for blocked in (*answer["nodes"], *answer["nodeGroups"]):
        codes = [each["code"] for each in blocked["blockers"]]
        assert codes == ["UntoleratedTaint", "InsufficientResource"]
