"""A stand-in for IsaacLab."""
