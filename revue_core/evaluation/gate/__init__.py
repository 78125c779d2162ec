"""The checks that a candidate model must pass before it replaces the live release."""
