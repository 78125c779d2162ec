"""The assets. Each calls its stage in `revue_core.stages`, and adds metadata and checks."""
