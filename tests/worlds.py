"""Worlds for tests that look below the command line and the library."""

from bayplan._config import load_configuration
from bayplan._questions.explain.question import Explanations
from bayplan._questions.setup import Setup


def unstarted(*objects, config=None, plugins=(), **setup):
    return Setup(sources=objects, **setup).world(load_configuration(config, plugins=plugins))


def world_of(*objects, **options):
    world = unstarted(*objects, **options)
    world.wait(world.catch_up())
    return world


def explained(world, *names):
    return list(Explanations(world, names))
