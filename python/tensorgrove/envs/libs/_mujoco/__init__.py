"""Decides whether a MuJoCo task can be stepped from C++, and describes it to that code."""
