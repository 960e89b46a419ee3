"""Estimators, tests, the stopping rule and change points: floats in, estimates out. There is no I/O."""
