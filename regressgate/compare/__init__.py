"""The verdict rules: pure functions from evidence to a `Judgement`.

Nothing here measures, reads or prints. `judge.judge` is the way in, and docs/method.md is the argument.
"""
