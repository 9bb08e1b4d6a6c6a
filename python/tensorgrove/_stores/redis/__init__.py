"""Containers on a Redis server."""
