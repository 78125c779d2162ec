"""Errors, logging, atomic files, serialization, threads and devices."""
