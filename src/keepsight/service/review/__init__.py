"""The page on which a user labels new photos and checks suspect labels."""
