"""An example add-on for regressgate: a kind, a metric, a profiler and a trace format for SQLite queries."""
