"""Allocation of listings to many guests under constraints that span their lists."""
