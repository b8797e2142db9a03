import os

# Before LightGBM loads: spinning OpenMP threads ruin parallel test runs.
os.environ.setdefault("GOMP_SPINCOUNT", "20000")
