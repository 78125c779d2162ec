"""Point-in-time features of listings, guest histories and guest-listing pairs."""
