"""`keepsight bench`: our speed beside that of plain open_clip loops, in one run."""
