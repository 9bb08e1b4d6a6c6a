"""A stand-in for IsaacGym, which must be imported before torch."""

import sys

if "torch" in sys.modules:
    raise ImportError("torch was imported before isaacgym")
