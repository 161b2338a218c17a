"""Methods that learn several labels per image."""
