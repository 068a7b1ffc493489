import sys

from bayplan._cli import program

sys.exit(program())
