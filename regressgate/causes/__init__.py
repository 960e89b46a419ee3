"""Why a workload regressed: pure functions from one located capture of each side, and their source text.

`rank.explain` is the way in. It takes the verdict as given, and returns data that `report/` puts into words.
"""
