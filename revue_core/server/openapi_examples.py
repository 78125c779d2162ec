"""Example request bodies for the OpenAPI schema, which are valid for the release being served."""

from copy import deepcopy
from typing import Any

from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.server.market_overview import Overview

PLACEHOLDER_GUEST_ID = "0"
OPTIONAL_FIELD_VALUES = {"k": 5, "explain": True}


def add_request_examples(
    schema: dict[str, Any], overview: Overview, use_real_guest: bool
) -> dict[str, Any]:
    """Return a copy of `schema` with an example body for each POST route."""
    listing_ids = [point[LISTING_ID] for point in overview.dots[:3]]
    guest_id = PLACEHOLDER_GUEST_ID
    if use_real_guest and overview.example_guests:
        guest_id = overview.example_guests[0][GUEST_ID]
    required_field_values = {
        "guest": guest_id,
        "guests": [guest_id],
        "listing": listing_ids[0],
        "listings": listing_ids,
        "text": "quiet flat with a garden",
    }
    schema = deepcopy(schema)
    for operations in schema["paths"].values():
        if "post" not in operations:
            continue
        body = operations["post"]["requestBody"]["content"]["application/json"]
        body_schema = schema["components"]["schemas"][body["schema"]["$ref"].rpartition("/")[2]]
        example: dict[str, Any] = {"market": overview.market} if overview.market else {}
        for name in body_schema["required"]:
            example[name] = required_field_values[name]
        for name, value in OPTIONAL_FIELD_VALUES.items():
            if name in body_schema["properties"]:
                example[name] = value
        body["example"] = example
    return schema
