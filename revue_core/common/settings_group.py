"""The base class of every settings group."""

from pydantic import BaseModel, ConfigDict


class SettingsGroup(BaseModel):
    """Immutable, rejects unknown keys, and takes each field's description from its docstring."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
