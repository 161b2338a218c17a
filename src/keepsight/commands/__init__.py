"""One module for each command, and in project/ what they share."""
