"""ARCL-ViT (AAAI 2026). See docs/methods/arcl.md."""
