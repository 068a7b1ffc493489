"""How much input is read. Each limit is far above what a cluster can hold or produce."""

MIB = 1 << 20

MAX_FILE_BYTES = 8192 * MIB  # after decompression
MAX_OBJECT_BYTES = 16 * MIB  # the API server takes 3 MiB
MAX_DEPTH = 200

# Aliases may add this much to a YAML file, plus so many times the text that has been read.
ALIAS_ALLOWANCE = 8 * MIB
ALIAS_GROWTH = 20
