"""An example add-on for regressgate: a kind, a profiler and a trace format for SQLite queries."""
