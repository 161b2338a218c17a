# Multi-domain task-incremental learning (Zheng et al., ICCV 2023): eleven datasets, each one task.
mtil-order-1:
  backbone: clip-vit-b16
  image_size: 224
  downstream: aircraft
  appended: [caltech101, cifar100, dtd, eurosat, flowers102, food101, mnist, pets, cars, sun397]
  tasks: 11
mtil-order-2:
  backbone: clip-vit-b16
  image_size: 224
  downstream: cars
  appended: [food101, mnist, pets, flowers102, sun397, aircraft, caltech101, dtd, eurosat, cifar100]
  tasks: 11
