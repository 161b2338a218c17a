# The DFA-CIL protocol: learn one dataset in label order, with the pool's other 24 upstream.
# Three task counts are the paper's. The others are ours, since the paper's were not found.
aircraft: {backbone: clip-vit-b16, pool: dfa-cil, downstream: aircraft, tasks: 10}  # ours
caltech101: {backbone: clip-vit-b16, pool: dfa-cil, downstream: caltech101, tasks: 10}  # ours
cifar100: {backbone: clip-vit-b16, pool: dfa-cil, downstream: cifar100, tasks: 10}  # ours
dtd: {backbone: clip-vit-b16, pool: dfa-cil, downstream: dtd, tasks: 10}  # ours
eurosat: {backbone: clip-vit-b16, pool: dfa-cil, downstream: eurosat, tasks: 5}  # paper
flowers102: {backbone: clip-vit-b16, pool: dfa-cil, downstream: flowers102, tasks: 17}  # paper
food101: {backbone: clip-vit-b16, pool: dfa-cil, downstream: food101, tasks: 10}  # ours
mnist: {backbone: clip-vit-b16, pool: dfa-cil, downstream: mnist, tasks: 5}  # ours
pets: {backbone: clip-vit-b16, pool: dfa-cil, downstream: pets, tasks: 10}  # ours
cars: {backbone: clip-vit-b16, pool: dfa-cil, downstream: cars, tasks: 10}  # ours
sun397: {backbone: clip-vit-b16, pool: dfa-cil, downstream: sun397, tasks: 10}  # ours
country211: {backbone: clip-vit-b16, pool: dfa-cil, downstream: country211, tasks: 10}  # ours
gtsrb: {backbone: clip-vit-b16, pool: dfa-cil, downstream: gtsrb, tasks: 10}  # ours
resisc45: {backbone: clip-vit-b16, pool: dfa-cil, downstream: resisc45, tasks: 9}  # ours
fer2013: {backbone: clip-vit-b16, pool: dfa-cil, downstream: fer2013, tasks: 4}  # paper
ucf101: {backbone: clip-vit-b16, pool: dfa-cil, downstream: ucf101, tasks: 10}  # ours
cifar10: {backbone: clip-vit-b16, pool: dfa-cil, downstream: cifar10, tasks: 5}  # ours
stl10: {backbone: clip-vit-b16, pool: dfa-cil, downstream: stl10, tasks: 5}  # ours
voc2007: {backbone: clip-vit-b16, pool: dfa-cil, downstream: voc2007, tasks: 5}  # ours
imagenet-r: {backbone: clip-vit-b16, pool: dfa-cil, downstream: imagenet-r, tasks: 10}  # ours
kitti-distance: {backbone: clip-vit-b16, pool: dfa-cil, downstream: kitti-distance, tasks: 2}  # ours
clevr-count: {backbone: clip-vit-b16, pool: dfa-cil, downstream: clevr-count, tasks: 4}  # ours
