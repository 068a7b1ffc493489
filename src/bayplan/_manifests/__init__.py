"""Reading and checking files: from documents to an `Inventory` of objects, and warnings.

Nothing here does what a cluster would do with them.
"""
