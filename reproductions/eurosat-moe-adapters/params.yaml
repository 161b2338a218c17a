scenario: class_incremental
backbone: clip-vit-b16
image_size: 224
precision: bfloat16
downstream: eurosat-coop
appended: []
upstream: [cifar10, caltech101, flowers102, dtd_lowres]
pool: dfa-cil
shots: 352
test_shots: 200
upstream_budget: 150
sample_seed: 0
scored_on: test
score_after: last
tasks: [{id: 1, after: 0}, {id: 2, after: 1}, {id: 3, after: 2}, {id: 4, after: 3}, {id: 5, after: 4}]
base: 0
classes: null
order: label
order_seed: 1993
method: moe-adapters
tuning: paper
bindings: [batch_size = 32]
seed: 0
distance: nearest
beta: 1.0
processes: 1
micro_batch: null
checkpointing: false
