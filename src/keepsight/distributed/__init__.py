"""Devices, several processes, and a large batch in little memory."""
