"""Authenticode blobs of the right shape. They sign nothing."""

from datetime import UTC, datetime

from asn1crypto import cms, core, tsp, x509

SHA256 = {"algorithm": "sha256"}
INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
IMAGE_DIGEST = bytes.fromhex(
    "3017060a2b06010401823702010f3009030100a004a20280003031300d060960864801650304020105000420"
) + bytes(32)


def moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def name(text):
    return x509.Name.build({"common_name": text})


def certificate(issuer, subject):
    rsa = {"algorithm": "sha256_rsa"}
    time = x509.Time({"utc_time": moment(0)})
    key = {"modulus": 35, "public_exponent": 5}
    body = {
        "serial_number": 1,
        "signature": rsa,
        "issuer": name(issuer),
        "subject": name(subject),
        "validity": {"not_before": time, "not_after": time},
        "subject_public_key_info": {"algorithm": {"algorithm": "rsa"}, "public_key": key},
    }
    fields = {"tbs_certificate": body, "signature_algorithm": rsa, "signature_value": b"0"}
    return x509.Certificate(fields)


def signer(content_type, attested=(), attached=()):
    attested = [("content_type", content_type), ("message_digest", bytes(32)), *attested]
    identity = {"issuer": name("root"), "serial_number": 1}
    return {
        "version": "v1",
        "sid": cms.SignerIdentifier({"issuer_and_serial_number": identity}),
        "digest_algorithm": SHA256,
        "signed_attrs": [{"type": kind, "values": [value]} for kind, value in attested],
        "signature_algorithm": {"algorithm": "rsassa_pkcs1v15"},
        "signature": b"0",
        "unsigned_attrs": [{"type": kind, "values": [value]} for kind, value in attached] or None,
    }


def envelope(version, content_type, content, signers, certificates=()):
    signed = {
        "version": version,
        "digest_algorithms": [SHA256],
        "encap_content_info": {"content_type": content_type, "content": content},
        "certificates": list(certificates),
        "signer_infos": signers,
    }
    return cms.ContentInfo({"content_type": "signed_data", "content": signed})


def countersigned(seconds):
    time = cms.Time({"utc_time": moment(seconds)})
    return "counter_signature", signer("data", [("signing_time", time)])


def time_stamped(seconds):
    imprint = {"hash_algorithm": SHA256, "hashed_message": bytes(32)}
    fields = {"version": "v1", "policy": "1.2.3", "message_imprint": imprint, "serial_number": 1}
    stamp = tsp.TSTInfo({**fields, "gen_time": moment(seconds)})
    return "microsoft_time_stamp_token", envelope("v3", "tst_info", stamp, [signer("tst_info")])


def nested(inner):
    return "microsoft_nested_signature", inner


def signature(*attached, chain=(("root", "leaf"),), program_name=True, signers=1):
    opus = core.load(bytes.fromhex("3006a00480020041" if program_name else "3000"))
    one = signer(INDIRECT_DATA, [("1.3.6.1.4.1.311.2.1.12", opus)], attached)
    certificates = [certificate(*names) for names in chain]
    content = core.Sequence(contents=IMAGE_DIGEST, explicit=0)
    return envelope("v1", INDIRECT_DATA, content, [one] * signers, certificates)
