"""What a method is, what it is given, and how it is trained, configured and stored."""
