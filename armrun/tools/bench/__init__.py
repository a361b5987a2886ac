"""Times models, and compares the results."""
