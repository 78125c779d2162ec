"""Stored releases: the manifest, publishing, rollback, mirrors and format migrations."""
