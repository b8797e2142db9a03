"""A site after a weekend in which a strict model flagged most of the real corpus."""

from dataclasses import replace

import numpy as np

from agent.kits.install import create_site
from agent.scanning.classifier import Classifier
from agent.store import kits, models
from agent.store.site import Site
from tests.agent.daemon.harness import configure
from tests.support import invoke
from vendor_kit.features.columns import COLUMNS
from vendor_kit.kit.keys import read_public_key
from vendor_kit.tables.read import read_table

ALERTS = 200


def make_weekend(home, kit, keys, corpus, shared):
    """Model 1 is the base with a threshold at which over 200 of the harmless files alert."""
    create_site(home, kit, read_public_key(keys / "vendor.pub"), "Example SOC", "admin")
    configure(home)
    with Site.open(home) as site, site.database.writing() as connection:
        base = Classifier.load(site, connection)
        golden = read_table([shared / "data/ember3/golden.parquet"], labelled=False)
        rows = golden.vectors[:, [golden.columns.index(COLUMNS[c]) for c in base.column_indices]]
        threshold = float(np.sort(base.score(rows).scores)[-ALERTS - 5]) * 0.999
        columns = {"kit_id": kits.current(connection).id, "gated_against": 0, "passed": True}
        strict = replace(base.model, threshold=threshold)
        added = models.add(site, connection, strict, base.conformal, "admin", **columns)
        models.activate(connection, added.number, None, "admin")
    invoke("insitu", "--home", home, "scan", corpus, expect=1)
