"""`regressgate bisect`: the first commit at which a workload is slow."""
