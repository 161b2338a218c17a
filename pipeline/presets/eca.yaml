# ECA's four ToS benchmarks: one topic a task. docs/methods/eca.md says how our topics differ from the authors'.
tos-coco: &tos
  scenario: generation
  backbone: blip2-opt-2.7b
  method: eca
  order: python
  order_seed: 42
  seed: 42
  downstream: coco-captions
  tasks: 10
  image_size: 364
tos-vqav2: &text {<<: *tos, backbone: blip2-opt-2.7b-text, downstream: vqav2, image_size: 490}
tos-textcaps: {<<: *text, downstream: textcaps, tasks: 9, image_size: 364, bindings: ['batch_size = 8', 'threshold = 0.3']}
tos-textvqa: {<<: *text, downstream: textvqa, tasks: 9, bindings: ['batch_size = 8']}
