"""Running one stage on several processes, and a large batch in little memory."""
