"""Local results with their labels, and summaries of them."""
