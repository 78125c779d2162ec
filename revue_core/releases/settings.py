"""Settings of releases."""

from pydantic import Field, field_validator

from revue_core.common.settings_group import SettingsGroup
from revue_core.releases.location import reject_url_credentials


class ReleaseSettings(SettingsGroup):
    """Retention of releases and caches, the publish target, and what a refresh writes."""

    keep: int = Field(5, ge=1)
    """Newest trained releases and downloads to keep. The live release, its predecessor and the
    release that its weights were trained for are kept too."""
    keep_refreshes: int = Field(3, ge=1)
    """Newest refreshes to keep. They do not count towards `keep`."""
    refresh_export_max_guests: int = Field(10_000, ge=0)
    """A refresh of the data rewrites an export of up to this many guests. A larger one would take
    longer than the refresh, so it waits for the next run or a change of its settings or rules."""
    cache_days: int = Field(30, ge=1)
    """A cached text result is deleted once runs have not needed it for this many days."""
    publish_to: str | None = Field(None, min_length=1)
    """A URL, such as s3://bucket/revue, to which the lake's releases are mirrored."""

    @field_validator("publish_to")
    @classmethod
    def _reject_credentials(cls, url: str | None) -> str | None:
        reject_url_credentials(url or "")  # Not a ValueError, whose message would repeat the value.
        return url
