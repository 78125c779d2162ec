"""A lake on disk: its directory layout, lock, persisted state and stored assets."""
