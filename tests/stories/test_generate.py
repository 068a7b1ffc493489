from tools.stories.generate import generate
from tools.stories.story import seed_of
from tools.stories.workloads import pod_spec


def test_a_seed_always_gives_the_same_story():
    assert generate(7) == generate(7) != generate(8)


def test_a_story_keeps_to_its_own_namespaces_and_nodes():
    for seed in range(200):
        story = generate(seed)
        assert 3 <= len(story.nodes) <= 8
        objects = [*story.pools, *story.setting, *story.workloads, *story.later, *story.deleted]
        for each in (*objects, *story.quotas, *story.action.get("release", ())):
            assert seed_of(each) == seed
            if each["kind"] == "Pod" or "template" in each.get("spec", {}):
                assert pod_spec(each)["nodeSelector"].items() >= story.node_selector.items()
