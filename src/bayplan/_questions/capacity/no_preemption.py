"""A configuration under which no pod makes way for another."""

from dataclasses import replace

from msgspec import structs

from bayplan._config import Configuration


def without_preemption(configuration: Configuration) -> Configuration:
    profiles = tuple(
        structs.replace(profile, points={**profile.points, "postFilter": ()})
        for profile in configuration.profiles
    )
    return replace(configuration, profiles=profiles)
