"""Analysts' exports: a result for every row, and never a guessed label."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from agent.labels.formats import HashClaim, Labelling, PassedOver, read_claims
from agent.labels.formats.labelling import parse_mapping
from vendor_kit.common.errors import InsituError
from vendor_kit.tables.words import label_of

A, B, C = "ab" * 32, "cd" * 32, "ef" * 32
MD5, SHA1 = "1a" * 16, "2b" * 20


@pytest.fixture
def claims(tmp_path):
    def read(content, default=None, columns=(), **options):
        path = tmp_path / "export"
        if isinstance(content, list | dict):
            content = json.dumps(content, indent=1)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_claims(path, Labelling(default, **options), columns))

    return read


def said(claims):
    return [(claim.digest, claim.label) for claim in claims if isinstance(claim, HashClaim)]


def reasons(claims):
    return [claim.reason for claim in claims if isinstance(claim, PassedOver)]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (0, ["NON-MALICIOUS", "FalsePositive", "false_positive", "Clean", "Allowed", "0", "0.0"]),
        (1, ["MALICIOUS", "false negative", "TruePositive", "BlockAndRemediate", "1"]),
        (None, ["suspicious", "PUA", "BENIGN_POSITIVE", "ASSESS", "TRIAGE", "not benign", "-1"]),
        (None, ["InformationalExpectedActivity", "malicious?", "likely benign", "0.1", "10", ""]),
    ],
)
def test_words(label, words):
    assert [label_of(word) for word in words] == [label] * len(words)


BOTH = {
    "csv": f"sha256,label\n{A},benign\n{B},malicious\n",
    "european": f"sep=;\r\nWeek 5\r\n\r\nSHA-256;Verdict\r\n{A.upper()};FP\r\n;\r\n{B};TP",
    "powershell": f'#TYPE X\r\n"Algorithm","Hash","Label"\r\n"SHA256","{A}","0"\r\n'
    f'"SHA256","{B}","1"\r\n'.encode("utf-16"),
    "analyst outranks engine": f"hash\tverdict\tAnalyst Verdict\n{A}\tmalware\tfp\n{B}\tclean\tfn",
    "strongest hash": f"md5,sha256,sha1,imphash,label\n{MD5},{A},{SHA1},{MD5},0\n,{B},,,1\n",
    "own name for the hash": f"Sample,Parent,Label\n{A},{C},clean\n{B},{C},bad\n",
    "commented header": f'# A feed\n# "sha256_hash","label"\n"{A}", "0"\n"{B}", "1"\n# End\n',
    "flags": f"hash,is_malicious\n{A},FALSE\n{B},yes\n",
    "no header": f"{A},benign\n{B},malicious,seen twice\n",
    "typed": f"{A} false positive\n{B}  malicious\n",
    "json lines": lines({"sha256": A, "label": 0}, {"file": {"hash": {"sha256": B}}, "label": 1}),
    "json with a comment": "// Week 5\n" + lines({"hash": A, "label": 0}, {"hash": B, "label": 1}),
    "hash in the title": f"Report {MD5}\nsha256,label,verdict\n{A},0,malware\n{B},1,clean\n",
    "status": f"sha256,status\n{A},NON-MALICIOUS\n{C},Allowed\n{C},0\n{B},MALICIOUS\n",
    "our own list": [
        {"hash": digest, "label": label, "state": state}
        for digest, label, state in ((A, 0, "applied"), (C, 0, "withdrawn"), (B, 1, "waiting"))
    ],
    "json array": [{"Hash": A, "classification": "falsePositive"}, {"hash": B, "label": "bad"}],
    "json map": {A: "benign", B: {"label": "malicious"}},
    "review": f"sha256,label,score,verdict,reason,path\n{A},benign,0.9,malicious,new,a\n"
    f"{C},,0.9,malicious,new,c\n{B},malicious,0.4,benign,near,b\n",
    "defender csv": "IndicatorType,IndicatorValue,ExpirationTime,Action,Severity,Title\n"
    f"FileSha256,{A},,Allowed,Low,x\nCertificateThumbprint,{SHA1},,Block,Low,x\n"
    f"FileSha256,{C},,Audit,Low,x\nFileSha256,{C},2018-09-16T12:11:06.2446367Z,Allowed,Low,x\n"
    f"FileSha256,{B},2099-01-01T00:00:00Z,BlockAndRemediate,High,x\nUrl,a.example,,Block,Low,x\n",
    "defender api": {
        "@odata.context": "x",
        "value": [
            {"indicatorValue": A, "indicatorType": "FileSha256", "action": "Allowed"},
            {"indicatorValue": MD5, "indicatorType": "FileMd5", "action": "Warn"},
            {"indicatorValue": B, "indicatorType": "FileSha256", "action": "AlertAndBlock"},
        ],
    },
}


@pytest.mark.parametrize("content", BOTH.values(), ids=BOTH)
def test_exports_with_labels(claims, content):
    assert said(claims(content)) == [(A, 0), (B, 1)]


LISTS = {
    "bare": f"# From the ticket\n{A.upper()}\n\n sha256:{B} \n",
    "one column": f"SHA256\n{A}\n{B}\n",
    "sha256sum": f'{A}  {MD5}\n\\{B} *a, 5" b\\n.exe\n',
    "tagged": f"SHA256 (a (1).exe) = {A}\nSHA256 ({C}) = {B}\n",
    "get-filehash": f"\nAlgorithm  Hash  Path\n---------  ----  ----\nSHA256     {A}   C:\\a.exe\n"
    f"SHA256     {B}   C:\\b.exe\n".encode("utf-16"),
    "several hashes": f"{MD5} {SHA1} {A}\n{MD5},{B}\n",
    "json": [A, B],
    "what a tool did": f"sha256,action,signer\n{A},Blocked,Unknown\n{B},Allowed,Trusted\n",
    "scan as text": "".join(f"malicious  {h}  (score 0.9, threshold 0.7)\n" for h in (A, B)),
    "scan events": [
        {"file": {"hash": {"sha256": h}}, "insitu": {"verdict": "malicious", "score": 0.9}}
        for h in (A, B)
    ],
    "scan": lines(*({"sha256": h, "verdict": "malicious", "score": 1, "model": 0} for h in (A, B))),
}


@pytest.mark.parametrize("content", LISTS.values(), ids=LISTS)
def test_lists_need_as(claims, content):
    assert said(claims(content, 0)) == [(A, 0), (B, 0)]
    with pytest.raises(InsituError, match="--as"):
        claims(content)


@pytest.mark.parametrize(
    "content",
    [
        f"sha256,label\n{A},\n{B},malicious\n{C},suspicious\n",
        f"sha256,Bewertung\n{A},\n{B},malicious\n{C},suspicious\n",
        f"{A}\n{B}\tmalicious\n{C} PUA\n",
        f"{A} our tool\n{B} malware - seen twice\n{C} (suspicious)\n",
        f"# False positives\n{A}\n# Malware:\n{B}\n{C}\n",
    ],
)
def test_as_never_overrules_a_row(claims, content):
    found = claims(content, 0)
    assert said(found) == [(A, 0)]
    assert "contradicts --as benign" in reasons(found)[0]
    assert len(found) == 3


def test_a_models_guess_is_never_a_label(claims):
    assert said(claims(BOTH["review"], 0)) == [(A, 0)]
    for content in (f"sha256,score,verdict\n{A},1,malicious", f"sha256,score,malicious\n{A},1,1"):
        with pytest.raises(InsituError, match="model's guesses"):
            claims(content)
    with pytest.raises(InsituError, match="no analyst's labels"):
        claims(LISTS["scan"], column="verdict")


def test_mapping_and_label_column(claims):
    content = f"sha256,Bewertung\n{A},harmlos\n{B},pua\n{C},unklar\n"
    found = claims(content, column="bewertung", words=parse_mapping(["Harmlos=benign", "PUA=1"]))
    assert said(found) == [(A, 0), (B, 1)]
    assert found[2] == PassedOver(
        "row 4", '"unklar" is neither benign nor malicious; --map can say which'
    )
    with pytest.raises(InsituError, match='named "typo"'):
        claims(content, 0, column="typo")
    for pairs in (["PUA"], ["PUA=maybe"], ["=benign"], ["a=0", "A=1"]):
        with pytest.raises(InsituError, match="--map"):
            parse_mapping(pairs)


def test_author_note_and_broken_rows(claims):
    found = claims(
        f"md5,label,analyst,comment\n{MD5},benign,analyst-1,'=ours, signed\n1.2E+31,benign\n{A},0\n"
    )
    assert found[0] == HashClaim("row 2", MD5, 0, "analyst-1", "=ours, signed")
    assert found[0].kind == "md5"
    assert [claim.where for claim in found if isinstance(claim, PassedOver)] == ["row 3", "row 4"]


def test_misp_csv(claims):
    rows = [
        f"sha256,{A},,1,0,,",
        f"filename|sha1,a|b.exe|{SHA1},,1,0,,",
        f"malware-sample,a.exe|{MD5},,1,0,,file",
        f"sha256,{B},,0,0,,",
        f"imphash,{MD5},,1,0,,",
        f"filename,{C},,1,0,,",
        f"sha256,{C},,1,0,,pe-section",
        f"sha256,{C},,1,0,false-positive,",
    ]
    content = "uuid,event_id,category,type,value,comment,to_ids,date,attribute_tag,object_name\n"
    content += "".join(f"{'9' * 32},1,Payload delivery,{row}\n" for row in rows)
    found = claims(content)
    assert said(found) == [(A, 1), (SHA1, 1), (MD5, 1)]
    assert len(found) == len(rows)
    assert said(claims(content, 0)) == []


@pytest.mark.parametrize(("on", "off"), [("1.0", "0.0"), ("1,00", "0,00"), ("TRUE", "FALSE")])
def test_misp_flags_that_went_through_a_spreadsheet(claims, on, off):
    rows = [f"{A};{on};{off}", f"{B};{off};{off}", f"{C};{on};{on}"]
    content = "type;value;to_ids;deleted\n" + "".join(f"sha256;{row}\n" for row in rows)
    assert said(claims(content)) == [(A, 1)]


def test_misp_json(claims):
    def attribute(digest, **more):
        return {"type": "sha256", "value": digest, "to_ids": True, "deleted": False} | more

    event = {
        "info": "x",
        "Attribute": [attribute(A, Object={"name": "file"}), attribute(C, to_ids=False)],
        "Object": [
            {"name": "file", "Attribute": [attribute(B), attribute(C, deleted=True)]},
            {"name": "pe-section", "Attribute": [attribute(C)]},
            {"name": "file", "deleted": True, "Attribute": [attribute(C)]},
        ],
        "RelatedEvent": [{"Event": {"Attribute": [attribute(C)]}}],
    }
    for document in ({"Event": event}, {"response": [{"Event": event}]}):
        found = claims(document)
        assert said(found) == [(A, 1), (B, 1)]
        assert len(reasons(found)) == 4


def test_workbook(claims, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Week 5"
    for row in (["Triage"], [], [None, "SHA256", "Label"], [None, A, 0]):
        book.active.append(row)
    book.create_sheet("Malware").append([B])
    hidden = book.create_sheet("Old")
    hidden.append([C, "benign"])
    hidden.sheet_state = "hidden"
    book.save(tmp_path / "book.xlsx")
    assert claims((tmp_path / "book.xlsx").read_bytes(), 0) == [
        HashClaim("Week 5, row 4", A, 0),
        PassedOver("Malware, row 1", '"Malware" contradicts --as benign'),
    ]


def test_feature_tables(claims, tmp_path):
    passed, rows = claims("b,label,a,analyst\n1,fp,2,analyst-1\n3,PUA,4,\n5,1,6,\n", columns="ab")
    assert passed.where == "row 3"
    assert rows.table.vectors.tolist() == [[2, 1], [6, 5]]
    assert rows.table.labels.tolist() == [0, 1]
    assert (rows.where, rows.authors) == (["row 2", "row 4"], ["analyst-1", ""])
    with pytest.raises(InsituError, match="lacks 1 of the 2"):
        claims("label,a\n0,1\n", columns="ab")

    path = tmp_path / "scored.parquet"
    pq.write_table(pa.table({"sha256": [A], "a": [1], "score": [0.9], "malicious": [True]}), path)
    assert claims(path.read_bytes(), 0, columns="a")[0].table.labels.tolist() == [0]
    assert said(claims(path.read_bytes(), 0, columns="ab")) == [(A, 0)]
    with pytest.raises(InsituError, match="model's guesses"):
        claims(path.read_bytes(), columns="a")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("sha256,label\n", "nothing to import"),
        ("name,label\na.exe,benign\n", "has no MD5"),
        (f"imphash,label\n{MD5},benign\n", "no column is plainly the file's hash"),
        (f'sha256,label,note\n{A},0,"open\n{B},1,x\n', "row 2: a quoted cell"),
        (lines({"sha256": A}) + '{"sha256": "ab', "from row 2, is not valid JSON"),
        (f'{{"sha256": "{A}", "label": 0, "label": 1}}', "two values"),
        ('{"a":' * 100_000, "nested too deeply"),
        (b"PK\x03\x04" + bytes(40), "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed(claims, content, cause):
    with pytest.raises(InsituError, match=cause):
        claims(content, 0)
