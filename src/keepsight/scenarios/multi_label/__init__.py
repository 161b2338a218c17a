"""Several labels per image. A task is told only about its own classes."""
