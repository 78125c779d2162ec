"""Inspect the unlinked files that a server process holds open."""

from pathlib import Path

SHA256_HEX_LENGTH = 64


def list_open_arrays(process, directory):
    """Map inodes to descriptors, for the open files under `directory` named by a SHA-256."""
    descriptors = {}
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        try:
            target = descriptor.readlink()
        except FileNotFoundError:
            continue
        if target.is_relative_to(directory) and len(target.name) >= SHA256_HEX_LENGTH:
            descriptors[descriptor.stat().st_ino] = descriptor
    return descriptors
