"""Parse each table of a source into typed rows. `revue_core.data.dump` is the entry point."""
