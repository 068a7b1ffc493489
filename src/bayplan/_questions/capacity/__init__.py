"""How much more fits, and how few nodes would do. Neither answer counts on evicting anything."""

from dataclasses import replace

from msgspec import structs

from bayplan._config import Configuration


def without_preemption(configuration: Configuration) -> Configuration:
    """The World of either question must have such a configuration."""
    profiles = tuple(
        structs.replace(profile, points={**profile.points, "postFilter": ()})
        for profile in configuration.profiles
    )
    return replace(configuration, profiles=profiles)
