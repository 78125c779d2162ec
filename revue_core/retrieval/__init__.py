"""Candidate retrieval: the two-tower model, the FAISS index and other candidate sources."""
