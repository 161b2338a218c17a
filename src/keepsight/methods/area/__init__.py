"""AREA (ICML 2026). See docs/methods/area.md."""
