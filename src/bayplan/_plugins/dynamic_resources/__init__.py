"""Dynamic resource allocation: GPUs and other devices, asked for through ResourceClaims."""
