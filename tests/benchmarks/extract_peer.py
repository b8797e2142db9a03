"""Time thrember, in a Python that has it: PYTHON extract_peer.py JOB.json RESULT.npz."""

import gc
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import thrember


def extract(files, budget):
    """Take the files in order, until `budget` CPU seconds are spent."""
    extractor = thrember.PEFeatureExtractor()
    vectors, seconds = np.full((len(files), extractor.dim), np.nan, np.float32), []
    for row, path in enumerate(files):
        data = Path(path).read_bytes()
        start = time.process_time()
        try:
            vectors[row] = extractor.feature_vector(data)
        except Exception as error:
            print(f"thrember failed on {path}: {error!r}", file=sys.stderr)
        seconds.append(time.process_time() - start)
        if sum(seconds) > budget:
            break
    return {"vectors": vectors[: len(seconds)], "seconds": seconds}


def vectorize(data_set):
    before = os.times()
    thrember.create_vectorized_features(data_set)
    gc.collect()  # ends its process pools, so that their time is counted
    spent = np.subtract(os.times(), before)
    return {"cpu_seconds": spent[:4].sum(), "seconds": spent[4]}


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_text())
    np.savez(sys.argv[2], **(extract(**job) if "files" in job else vectorize(**job)))
