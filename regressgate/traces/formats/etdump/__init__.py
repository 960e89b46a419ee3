"""ExecuTorch's ETDump: its events, and the values in its debug buffer."""
