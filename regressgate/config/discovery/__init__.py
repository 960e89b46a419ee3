"""Finds the tests that use pytest-benchmark's fixture, without importing the user's code here."""
