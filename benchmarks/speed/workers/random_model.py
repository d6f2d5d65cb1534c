"""Writes random bfloat16 weights in a real model's shape. Usage: random_model.py SHAPE FOLDER

SHAPE is the name of one of the Llamas in `real_shapes`, or the text of a config.json.
"""

import json
import sys
from pathlib import Path

from jaxproof.convert.assets import ModelAssets
from jaxproof.convert.export.writing import export_model
from jaxproof.convert.families import parse_config
from jaxproof.convert.loading import ModelSource
from jaxproof.proofs.real_shapes import Job, quick_weights

shape, folder = sys.argv[1:]
if shape.startswith("{"):
    config = json.loads(shape)
else:
    config = {"model_type": "llama", **Job(shape, 1, 2048, is_lora=False).sizes}
assets = ModelAssets(parse_config(config, "The shape"))
weights = dict(quick_weights(assets.architecture, deviation=0.02, seed=0))
# Biases of 1 would drown the tokens, which would all go to the same few experts.
weights |= {name: 0 * weight for name, weight in weights.items() if name.endswith(".bias")}
export_model(ModelSource(assets, weights.items), Path(folder), dtype="bfloat16")
print(json.dumps(folder))
