"""The container classes, and the top-level functions of containers."""
