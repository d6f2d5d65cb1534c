"""One decoder for every model family. Nothing here reads or writes a file.

Start with `architecture` (a model as data) and `decoder` (its forward pass). Arrays are Haliax's
named arrays, and these are their axes:

    batch, position   the tokens of a micro-batch      embed   the hidden size
    source            the positions that are attended  mlp     the MLP's intermediate size
    heads             all heads' features, flattened   head    the features of one head
    kv_head, group    GQA: a KV head, and its queries  layer   the stacked blocks
    vocab             the vocabulary                   rank    LoRA's rank
    expert            the stacked experts              choice  the router's outputs
    layer_embed       Gemma 4's per-layer embedding    tap     the width of DeltaNet's convolution
"""
