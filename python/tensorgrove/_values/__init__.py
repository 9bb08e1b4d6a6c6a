"""The kinds of leaves, and the values that container methods take and return."""
