"""Keeps the faces of one container in step while Dynamo traces.

A tensorclass made by `from_tensordict` shares its entries with that tensordict, its body. To Dynamo
they are two objects. So traced code reads and writes the body, and then copies its state to the
faces that it knows of.
"""

from typing import Any


def body_of(td: Any) -> Any:
    return td if td._body is None else td._body


def publish(td: Any) -> None:
    """Call this after the body of `td` has changed."""
    body = body_of(td)
    if td is not body and not any(face is td for face in body._faces):
        body._faces = (*body._faces, td)
    for face in body._faces:
        face._entries = body._entries
        face._batch = body._batch
        face._names = body._names
        face._device = body._device
        face._locked = body._locked
