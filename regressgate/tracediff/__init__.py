"""`regressgate show` and `diff`: saved captures, compared by rules of their own."""
