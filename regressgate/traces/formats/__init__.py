"""A file or folder for each trace format. `regressgate.traces.FORMATS` lists them."""
