"""Records as output.

A command's module here turns its record into `blocks`. `text`, `markdown` and `page` print any
blocks and know nothing of commands, so all three say the same. `data` writes JSON and CSV, and
`script` the steps of a plan.
"""
