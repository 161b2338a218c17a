"""Every feature through each of its interfaces, at two sizes. See docs/timings.md."""
