"""The project folder: making one, and changing its data and params."""
