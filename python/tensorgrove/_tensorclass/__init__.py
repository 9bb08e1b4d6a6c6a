"""Containers whose entries are declared as the annotated fields of a class."""
