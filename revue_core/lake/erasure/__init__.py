"""Erase guests from a lake: its sources, models, releases and mirrors."""
