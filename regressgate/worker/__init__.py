"""What runs inside a measured process, and inside the fork server that starts it.

Only the standard library and our own modules are imported here, because base's interpreter may have none of
regressgate's dependencies; the files that run a project's tests add pytest.
A worker measures what it is asked to, and decides nothing.
"""
