"""What a task is made of, and how it is scored. `protocol.py` says what each scenario provides."""
