# How captions are split into words for BLEU-4, CIDEr and SPICE. `ptb` is the benchmarks' own, and needs Java.
tokenizer: simple
