"""One adapter for each simulator. None imports its simulator until an environment is made."""
