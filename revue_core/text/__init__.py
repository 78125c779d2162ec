"""Text cleaning, listing embeddings, review sentiment, and their cache."""
