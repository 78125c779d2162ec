"""The HTTP API, the explorer page, and the server that follows each market's live release."""
