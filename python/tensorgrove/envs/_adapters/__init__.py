"""What the adapters of simulators share."""
