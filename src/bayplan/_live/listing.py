import sys

from bayplan._live.client import listing

sys.modules[__name__] = listing
