# Backbones by name. Any open_clip model works too: see docs/backbones.md.
# `revisions` pins each repository on the hub to a commit. Without it, the newest is used, and recorded.
clip-vit-b16: &b16
  kind: open_clip
  model: ViT-B-16-quickgelu
  weights: openai
  patch_size: 16
  image_size: 224
  revisions: {timm/vit_base_patch16_clip_224.openai: 977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d}
clip-vit-b32: &b32
  kind: open_clip
  model: ViT-B-32-quickgelu
  weights: openai
  patch_size: 32
  image_size: 224
  revisions: {timm/vit_base_patch32_clip_224.openai: a6f597a30f7b82c51704746581f9a4e41421e878}
laion400m-vit-b16: {kind: open_clip, model: ViT-B-16, weights: laion400m_e32, patch_size: 16, image_size: 224}
# Plain ViTs, with no text tower.
in21k-vit-b16:
  kind: timm
  model: vit_base_patch16_224.augreg_in21k
  patch_size: 16
  image_size: 224
  revisions: {timm/vit_base_patch16_224.augreg_in21k: bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3}
dino-vit-b16:
  kind: timm
  model: vit_base_patch16_224.dino
  patch_size: 16
  image_size: 224
  revisions: {timm/vit_base_patch16_224.dino: 4735e392aa9f07d74d9aa296f7be800da73699df}
dinov2-s: &dinov2-s
  kind: timm
  model: vit_small_patch14_dinov2.lvd142m
  patch_size: 14
  revisions: {timm/vit_small_patch14_dinov2.lvd142m: 4610ca143709d58a633b6397a74412c2c3842454}
dinov2-b: &dinov2-b
  kind: timm
  model: vit_base_patch14_dinov2.lvd142m
  patch_size: 14
  revisions: {timm/vit_base_patch14_dinov2.lvd142m: 4685c99dabffe5affac90bd99dbffd25801ae58d}
# CLIP with a second image tower, whose features serve the methods on frozen features. CLIP still scores the names.
clip-vit-b32-dinov2-s: {<<: *b32, second: *dinov2-s}
clip-vit-b32-dinov2-b: {<<: *b32, second: *dinov2-b}
clip-vit-b16-dinov2-s: {<<: *b16, second: *dinov2-s}
# For captions and questions. `decoding: {beams: 3}` would change a model's decoding; see docs/backbones.md.
blip2-opt-2.7b: {kind: transformers, model: Salesforce/blip2-opt-2.7b, patch_size: 14}
blip2-opt-2.7b-text:  # its Q-Former also reads the question and the OCR tokens
  kind: transformers
  model: Salesforce/blip2-opt-2.7b
  qformer_text: google-bert/bert-base-uncased
  patch_size: 14
  revisions: {google-bert/bert-base-uncased: 86b5e0934494bd15c9632b12f734a8a67f723594}
smolvlm-256m:
  kind: transformers
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  patch_size: 64
  revisions: {HuggingFaceTB/SmolVLM-256M-Instruct: d039ab0d4b9311b617e8ffec1d06c8464364aeb3}
