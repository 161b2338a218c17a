# Backbones by name. Any open_clip model works too: see docs/backbones.md.
clip-vit-b16: {kind: open_clip, model: ViT-B-16-quickgelu, weights: openai, patch_size: 16, image_size: 224}
clip-vit-b32: {kind: open_clip, model: ViT-B-32-quickgelu, weights: openai, patch_size: 32, image_size: 224}
laion400m-vit-b16: {kind: open_clip, model: ViT-B-16, weights: laion400m_e32, patch_size: 16, image_size: 224}
# Plain ViTs, with no text tower.
in21k-vit-b16: {kind: timm, model: vit_base_patch16_224.augreg_in21k, patch_size: 16, image_size: 224}
dino-vit-b16: {kind: timm, model: vit_base_patch16_224.dino, patch_size: 16, image_size: 224}
# For captions and questions. `decoding: {beams: 3}` would change a model's decoding; see docs/backbones.md.
blip2-opt-2.7b: {kind: transformers, model: Salesforce/blip2-opt-2.7b, patch_size: 14}
blip2-opt-2.7b-text:  # its Q-Former also reads the question and the OCR tokens
  kind: transformers
  model: Salesforce/blip2-opt-2.7b
  qformer_text: google-bert/bert-base-uncased
  patch_size: 14
smolvlm-256m: {kind: transformers, model: HuggingFaceTB/SmolVLM-256M-Instruct, patch_size: 64}
# Only for projects that were started on it. It is far weaker than CLIP.
stitched-vit-b16:
  kind: stitched
  model: google/vit-base-patch16-224
  weights: sentence-transformers/all-MiniLM-L6-v2
  patch_size: 16
