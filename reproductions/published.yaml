# Published figures, and the stored run that stands beside each. `python -m benchmarks.reproductions` makes the table.
# `key` is that of summary.json, by default last_accuracy. `images` is the size of the test set, for the sampling margin.
- {check: "Zero-shot CIFAR-100, B/32", run: zero-shot-cifar100, figure: 64.2, images: 10000, differs: Nothing}
- {check: "Zero-shot Flowers, mean recall", run: zero-shot-flowers102, key: last_mean_recall, figure: 69.1, images: 6149, differs: Nothing}
- {check: "Zero-shot Flowers, CoOp's split", run: flowers102-coop-zero-shot, figure: 71.4, images: 2463, differs: Nothing}
- {check: "GDA, Flowers, 16 shots", run: flowers102-coop-gda, figure: 97.9, images: 2463, differs: "[No views, and no zero-shot term](#methods-on-frozen-features)"}
- {check: "RAIL, Flowers, 16 shots", run: flowers102-coop-rail, figure: 97.2, images: 2463, differs: "[102 names, and not 1,100](#methods-on-frozen-features)"}
- {check: "CoOp, EuroSAT's base classes", run: eurosat-coop-base-to-novel, figure: 92.2, images: 500, differs: "[Another split, and stored views](#coop-on-eurosat)"}
- {check: "MoE-Adapters, CIFAR-100's first task", run: cifar100-first-task-moe-adapters, figure: 98.4, images: 1000, differs: "[No gate noise in evaluation](#moe-adapters-on-cifar-100)"}
- {check: "DFA-MoE, EuroSAT", run: eurosat-whole-dfa-moe, figure: 72.25, images: 8098, differs: "[No stage A, and one seed](#dfa-moe-on-eurosat)"}
- {check: "MoE-Adapters, EuroSAT", run: eurosat-whole-moe-adapters, figure: 62.52, images: 8098, differs: "[No gate noise, and one seed](#dfa-moe-on-eurosat)"}
