"""One label per image, and new classes in every task."""
