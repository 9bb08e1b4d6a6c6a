"""Containers over torch.distributed.

A backend aborts the process, or garbles data, when a message has another size than its receiver
expects. So ranks first exchange fixed-size control messages, and send tensors only if they agree.
"""
