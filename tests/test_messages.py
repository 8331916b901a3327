"""A request's errors name the field and the cure."""

import pytest

from nearkit.models.requests import Search, Update, Upsert
from nearkit.models.settings import SettingsChange
from nearkit_client import Invalid


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (
            Upsert,
            {"items": [{"id": 1, "vector": [0]}]},
            "items[0].vector: unknown field; this takes id, value,",
        ),
        (Upsert, {"items": [{"id": 1, "valeu": [0]}]}, "items[0].valeu: unknown field; did you mean value?"),
        (SettingsChange, {"dim": 3}, "dim: unknown field; this takes index, recall"),
        (Update, {"ids": [], "set": {"$a": 1}}, "set.$a: a path is keys joined by dots"),
        (Search, {"id": 1, "group_by": "a..b"}, "group_by: a path is keys joined by dots"),
        (Search, [], "body: must be an object"),
    ],
)
def test_the_message(model, fields, message):
    with pytest.raises(Invalid) as raised:
        model.parse(fields)
    assert raised.value.detail.startswith(message)
