# For your own classes or tags, as `keepsight teach` takes it: all images at full size, in one task, and no gradient step.
classifier:
  backbone: clip-vit-b32-dinov2-s
  image_size: 224
  preparation: whole
  downstream: fashion-mnist
  upstream: []
  tasks: 1
  score_ahead: false
  tagging: own
  method: keepsight
  tuning: auto
