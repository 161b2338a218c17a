# DeCLIP's protocols. Bx-Cy is x classes first and then y a task, in alphabetical order; B0 is y throughout.
voc-b0-c4: &voc
  scenario: multi_label
  backbone: clip-vit-b16
  image_size: 224
  method: declip
  downstream: voc
  tasks: 5
voc-b0-c5: {<<: *voc, tasks: 4}
voc-b10-c2: {<<: *voc, base: 10, tasks: 6}
voc-b4-c2: {<<: *voc, base: 4, tasks: 9}
coco-b40-c10: {<<: *voc, downstream: coco, base: 40, tasks: 5}
coco-b0-c10: {<<: *voc, downstream: coco, tasks: 8}
coco-b20-c4: {<<: *voc, downstream: coco, base: 20, tasks: 16}
