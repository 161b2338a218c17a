"""Continual-learning methods. A file in `gin/` names each one; nothing is imported here."""
