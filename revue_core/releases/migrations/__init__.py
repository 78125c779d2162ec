"""Migrations of data stored by older versions of ReVue."""
