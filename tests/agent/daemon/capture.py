"""A capture file of HTTP downloads between two of the addresses kept for documentation."""

import struct

_CLIENT, _SERVER = bytes([192, 0, 2, 1]), bytes([198, 51, 100, 1])
_SYN, _ACK, _FIN = 2, 16, 1
_SEGMENT = 1400


def _checksum(data):
    total = int.from_bytes(data + bytes(len(data) % 2)) % 0xFFFF
    return struct.pack(">H", ~(total or 0xFFFF) & 0xFFFF)


def _frame(addresses, ports, numbers, flags, payload):
    tcp = struct.pack(">HHIIBBH", *ports, *numbers, 0x50, flags, 0xFFFF)
    pseudo = addresses + struct.pack(">HH", 6, 20 + len(payload))
    tcp += _checksum(pseudo + tcp + bytes(4) + payload) + bytes(2) + payload
    ip = struct.pack(">BBHIBB", 0x45, 0, 20 + len(tcp), 0, 64, 6)
    return bytes(12) + b"\x08\x00" + ip + _checksum(ip + addresses) + addresses + tcp


def _download(port, content):
    sent = {_CLIENT: 1000, _SERVER: 5000}

    def send(source, flags, payload=b""):
        target, ports = (_SERVER, (port, 80)) if source == _CLIENT else (_CLIENT, (80, port))
        numbers = sent[source], sent[target] if flags & _ACK else 0
        sent[source] += len(payload) + bool(flags & (_SYN | _FIN))
        return _frame(source + target, ports, numbers, flags, payload)

    yield from (send(_CLIENT, _SYN), send(_SERVER, _SYN | _ACK), send(_CLIENT, _ACK))
    yield send(_CLIENT, _ACK, b"GET /download HTTP/1.1\r\nHost: files.example\r\n\r\n")
    response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(content), content)
    for start in range(0, len(response), _SEGMENT):
        yield send(_SERVER, _ACK, response[start : start + _SEGMENT])
        yield send(_CLIENT, _ACK)
    yield from (send(_SERVER, _FIN | _ACK), send(_CLIENT, _FIN | _ACK), send(_SERVER, _ACK))


def write_capture(path, contents):
    frames = (f for n, content in enumerate(contents) for f in _download(40000 + n, content))
    with path.open("wb") as stream:
        stream.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
        for number, frame in enumerate(frames):
            stream.write(struct.pack("<IIII", 1_700_000_000, number, len(frame), len(frame)))
            stream.write(frame)
