"""Support for torch.compile. `traceable` and `registry` are always loaded, the rest with Dynamo."""
