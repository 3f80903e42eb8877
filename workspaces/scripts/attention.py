"""The answers for attention.yaml: causal attention and its log-sum-exp, in f64."""

import json
import os
from pathlib import Path

import numpy as np

inputs, outputs = Path(os.environ["KLAB_IN"]), Path(os.environ["KLAB_OUT"])
scale = json.loads(os.environ["KLAB_VARS"])["scale"]
qkv = np.load(inputs / "qkv.npy")
batch, seq, _, heads, d = qkv.shape
future = np.triu(np.ones((seq, seq), dtype=bool), 1)

out, lse = np.empty((batch, seq, heads, d)), np.empty((batch, heads, seq))
for b, h in np.ndindex(batch, heads):
    q, k, v = qkv[b, :, :, h].astype(np.float64).swapaxes(0, 1)
    scores = np.where(future, -np.inf, scale * q @ k.T)
    highest = scores.max(axis=1, keepdims=True)
    weights = np.exp(scores - highest)
    total = weights.sum(axis=1, keepdims=True)
    out[b, :, h] = weights @ v / total
    lse[b, h] = (highest + np.log(total))[:, 0]

np.save(outputs / "out.npy", out.astype(np.float16))
np.save(outputs / "lse.npy", lse.astype(np.float32))
