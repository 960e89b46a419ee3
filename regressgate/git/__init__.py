"""Revisions, checkouts and diffs. The user's work tree, index and refs are only read."""
