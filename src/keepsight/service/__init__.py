"""Answers over HTTP, and the page for reviewing photos. It knows no project."""
