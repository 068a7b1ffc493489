import sys

from bayplan.cli import program

sys.exit(program())
