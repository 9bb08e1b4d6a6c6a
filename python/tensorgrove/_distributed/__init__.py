"""Containers over torch.distributed.

A backend aborts the process, or garbles data, when a message has another size than its receiver
expects. So ranks first trade notes of a fixed size, and tensors move only once they agree.
"""
