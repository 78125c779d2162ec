"""Snapshot merging: inference of the export window, and detection of changed ids."""
