"""The container methods that need Python, as mixins and functions."""
