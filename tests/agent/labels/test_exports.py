"""What analysts' other tools write. The rows in exports/ are made up, in those tools' shapes.

Each export is about one file, and also holds digests that must not be labelled.
"""

import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from agent.labels.formats import ExportWarning, HashClaim, Labelling, PassedOver, read_claims
from tests.support import invoke, json_lines
from vendor_kit.common.errors import InsituError

A, B = "ab" * 32, "cd" * 32
DIGESTS = {"SHA256": A, "SHA1": "a1" * 20, "MD5": "a5" * 16}
DIGESTS |= {"OTHER256": B, "OTHER1": "b1" * 20, "OTHER5": "b5" * 16}
EXPORTS = sorted((Path(__file__).parent / "exports").iterdir())
# These give their own label. The others need --as.
STATED = {
    **dict.fromkeys(("cases.json", "ecs-search.json", "edr-threats.json", "graph-alerts.json"), 0),
    **dict.fromkeys(("ocsf.jsonl", "paged.json"), 0),
    **dict.fromkeys(("edr-indicators.json", "stix-indicators.json", "misp.xml"), 1),
    **dict.fromkeys(("misp-attributes.json", "misp-tagged.json"), 1),
}
BENIGN = ("safelist.json", "safelist-tags.json", "signature-check.txt", "reputation.json")


def filled(export):
    text = export.read_text()
    for name, digest in DIGESTS.items():
        text = text.replace(f"@{name}@", digest)
    return text


@pytest.fixture
def claims(tmp_path):
    def read(content, default=None, encoding="utf-8", **options):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / "export").write_bytes(text.encode(encoding))
        return list(read_claims(tmp_path / "export", Labelling(default, **options)))

    return read


def said(claims):
    return {(claim.digest, claim.label) for claim in claims if isinstance(claim, HashClaim)}


@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: path.name)
def test_only_the_file_itself_is_labelled(claims, export):
    text, label = filled(export), STATED.get(export.name, int(export.name not in BENIGN))
    default = None if export.name in STATED else label
    found = claims(text, default)
    assert said(found) == {(A, label)}, found
    assert any(isinstance(claim, ExportWarning) for claim in found) == (export.name == "paged.json")
    assert said(claims(text.replace("\n", "\r\n"), default, "utf-16")) == {(A, label)}


@pytest.mark.parametrize("name", STATED)
def test_as_never_reverses_what_an_export_says(claims, name):
    text = filled(EXPORTS[0].with_name(name))
    assert (A, 1 - STATED[name]) not in said(claims(text, 1 - STATED[name]))


@pytest.mark.parametrize(
    "content",
    [
        f"sha256,Richtlinie\n{A},Block\n{B},Allow\n",
        f"sha256,list\n{A},Blocked\n{B},Allowed\n",
        f"type,value,action\nsha256,{A},detect\nsha256,{B},Allowed\n",
        f"sha256,is_whitelisted\n{A},FALSE\n{B},TRUE\n",
        f"sha256,false_positive\n{A},0\n{B},1\n",
        f"sha256,known_good\n{A},0\n{B},1\n",
        f"sha256,Enabled\n{A},Yes\n{B},No\n",
        f"sha256,status\n{A},Active\n{B},Disabled\n",
        f"sha256,verdict,status\n{A},malicious,Closed\n{B},malicious,Closed - False Positive\n",
        f"sha256,comment\n{A},not a false positive\n{B},Confirmed false positive by the vendor\n",
        f"sha256;seen_bytes;total_bytes\n{A};2 048,00;2048\n{B};1.024;20,480\n",
        f"SHA256 Hash,SHA256 Flat Hash\n{B},{A}\n",
        f"Sample,PE256\n{A},{B}\n",
        f"hash,type\n{A},sha256\n{B},authentihash\n",
        f"File: a.exe\nSHA256: {A}\nFile: b.exe\nSHA256: {B}\nVerdict: clean\n",
        f"sha256={A} policy=block\nsha256={B} policy=allow\n",
        f"Name,a.exe\nSHA256,{A}\nPESHA256,{B}\n",
        f"Name,Size,SHA256\na.exe,9,{A}\n.text,4,{B}\n",
        f"- name: a.exe\n  sha256: {A}\n  sections:\n  - name: .text\n    sha256: {B}\n",
        f"{A}\nwe also saw the same file under the authentihash {B}\n",
        f"sha256,label\n{A},TLP:AMBER\n{B},clean\n",
        f"pattern,revoked\n[file:hashes.SHA256 = '{A}'],no\n[file:hashes.SHA256 = '{B}'],yes\n",
        [{"sha256": A}, {"sha256": B, "subject": "CN=a", "issuer": "CN=b"}],
        [{"sha256": A}, {"sha256": B, "determination": {"value": "FALSE_POSITIVE"}}],
        {"behaviors": [{"sha256": A, "parent_details": {"parent_sha256": B}}]},
        {"evidence": [{"entityType": "File", "sha256": A}, {"entityType": "Process", "sha256": B}]},
        {"malicious": [A], "benign": [B]},
        {"a.exe": {"sha256": A, "tags": []}, "b.exe": {"sha256": B, "tags": ["x", "safelist"]}},
        {"checksum": B, "results": [{"sha256": A}]},
        [[A, "malware"], [B, "clean"]],
        [{"sha256": A, "size": 9, "hashed_size": 9}, {"sha256": B, "size": 9, "hashed_size": 4}],
    ],
    ids=lambda content: str(content)[:28],
)
def test_as_malicious_takes_only_the_first(claims, content):
    assert said(claims(content, 1)) == {(A, 1)}


def test_a_list_takes_the_label_that_stands_over_it(claims):
    found = claims({"label": "malicious", "analyst": "analyst-1", "hashes": [A, B]})
    assert [(c.digest, c.label, c.author) for c in found] == [(h, 1, "analyst-1") for h in (A, B)]


def test_parquet_follows_the_same_rules(tmp_path):
    columns = {"sha256": [A, B, "ef" * 32], "policy": ["block", "allow", None]}
    columns |= {"enabled": [True, True, False], "tags": [["x"], [], []], "size": [1, 2, 3]}
    pq.write_table(pa.table(columns), tmp_path / "export")
    assert said(read_claims(tmp_path / "export", Labelling(1))) == {(A, 1)}


def test_zeros_stand_for_no_hash(claims):
    assert said(claims({"sha1": "0" * 40, "md5": "a5" * 16}, 1)) == {("a5" * 16, 1)}


def test_two_files_in_a_record_need_hash_column(claims):
    record = {"src": {"md5": "b5" * 16, "sha256": B}, "dst": {"sha256": A}}
    assert "--hash-column" in claims(record, 1)[0].reason
    assert said(claims(record, 1, hash_column="dst.sha256")) == {(A, 1)}
    sheet = f"Name,InitiatingProcessSHA256\na.exe,{A}\n"
    with pytest.raises(InsituError, match="--hash-column"):
        claims(sheet, 1)
    assert said(claims(sheet, 1, hash_column="InitiatingProcessSHA256")) == {(A, 1)}
    with pytest.raises(InsituError, match="--hash-column"):
        claims(f"sha256,name\n{A},a.exe\n", 1, hash_column="typo")


@pytest.mark.parametrize(
    ("pages", "partial"),
    [
        ([{"next": "https://a.example/2", "count": 2}], True),
        ([{"links": {"next": "https://a.example/2"}}], True),
        ([{"meta": {"pagination": {"total": 7}}}], True),
        ([{"has_more": True}], True),
        ([{"has_more": False, "next": None, "total": 1}], False),
        ([{"nextCursor": "x", "total": 2}, {"nextCursor": None, "total": 2}], False),
    ],
)
def test_a_partial_export_is_announced(claims, pages, partial):
    text = "\n".join(json.dumps(page | {"results": [{"sha256": A}]}) for page in pages)
    assert isinstance(claims(text, 1)[-1], ExportWarning) == partial


def test_the_command_shows_the_warning(home, tmp_path):
    (tmp_path / "page").write_text(filled(EXPORTS[0].with_name("paged.json")))
    done = invoke("insitu", "--home", home, "label", "import", tmp_path / "page", "--json")
    assert "one page of several" in done.stderr
    assert (json_lines(done)[0]["accepted"], len(json_lines(done)[0]["warnings"])) == (1, 1)


def test_xml_declares_no_entities(claims):
    with pytest.raises(InsituError, match="without a DOCTYPE"):
        claims(f'<!DOCTYPE a [<!ENTITY b "{A}">]><a><sha256>&b;</sha256></a>', 1)


def test_any_tree_gives_results_or_a_clear_refusal(claims):
    keys = "sha256 hashes value type label data Attribute name id pattern columns rows x".split()  # noqa: SIM905
    keys += ["sample_refs", "revoked", "verdict_id", "ioc", "state", "expiration", "total", A]
    leaves = [A, "a5" * 16, "malware", "sha256", "", 0, 1e99, True, None, "[file:hashes.MD5 = '']"]

    def tree(draw, depth):
        kind = draw.randrange(3) if depth else 0
        if kind == 0:
            return draw.choice(leaves)
        parts = [tree(draw, depth - 1) for _ in range(draw.randrange(5))]
        return parts if kind == 1 else {draw.choice(keys): part for part in parts}

    labelled = 0
    for seed in range(600):
        draw = random.Random(seed)
        try:
            found = claims({"data": tree(draw, 4)}, draw.choice([None, 0, 1]))
        except InsituError:
            continue
        assert all(isinstance(claim, HashClaim | PassedOver | ExportWarning) for claim in found)
        labelled += bool(said(found))
    assert labelled > 20
