"""The stages, the code that each depends on, and the runner that calls them in one process."""
