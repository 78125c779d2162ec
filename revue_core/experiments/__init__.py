"""Online experiments: assignment of guests to variants, the impression log, and the analysis."""
