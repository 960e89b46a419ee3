"""Nsight Systems: its SQLite and JSON exports, and the reports of `nsys stats`."""
