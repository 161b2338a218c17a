"""`keepsight compare`: from DVC experiments and commits to a table."""
