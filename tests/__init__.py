import os

# Before LightGBM loads: spinning OpenMP threads ruin parallel test runs.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
