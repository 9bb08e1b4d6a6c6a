"""A stand-in for SMACv2."""
