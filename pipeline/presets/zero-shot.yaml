# The frozen model on an official test set, as in open_clip's table of results. It uses no training image.
zero-shot-cifar100: &zero-shot
  backbone: clip-vit-b32
  image_size: 224
  precision: float32
  method: zero-shot
  downstream: cifar100-official
  tasks: 1
  shots: 1
zero-shot-cifar10: {<<: *zero-shot, downstream: cifar10-official}
zero-shot-flowers102: {<<: *zero-shot, backbone: clip-vit-b16, downstream: flowers102-official}
