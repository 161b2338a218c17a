# Backbones by name. Any open_clip model works too: see docs/backbones.md.
clip-vit-b16: {kind: open_clip, model: ViT-B-16-quickgelu, weights: openai, patch_size: 16}
clip-vit-b32: {kind: open_clip, model: ViT-B-32-quickgelu, weights: openai, patch_size: 32}
laion400m-vit-b16: {kind: open_clip, model: ViT-B-16, weights: laion400m_e32, patch_size: 16}
stitched-vit-b16:
  kind: stitched
  model: google/vit-base-patch16-224
  weights: sentence-transformers/all-MiniLM-L6-v2
  patch_size: 16
