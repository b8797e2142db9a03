"""Harmless, varied stand-ins for three kinds of software.

Each file draws how odd it is, and then shows each odd trait with that chance. Ordinary files are
seldom odd and suspicious ones mostly, so the two overlap a little. In-house tools are as odd as
suspicious files, but all come from one toolchain.
"""

from dataclasses import replace
from random import Random

from vendor_kit.features.builder import (
    CODE,
    READ_ONLY,
    WRITABLE,
    WRITABLE_CODE,
    PeSpec,
    Section,
    build_pe,
)

# The parameters of each style's beta distribution of oddness.
_ODDNESS = {"ordinary": (1.5, 8.0), "suspicious": (6.0, 2.5), "in-house": (9.0, 2.5)}

_USUAL_IMPORTS = {
    "KERNEL32.dll": """CloseHandle CreateFileW ExitProcess FindFirstFileW GetCommandLineW
        GetLastError GetModuleHandleW GetStdHandle HeapAlloc HeapFree ReadFile Sleep WriteFile""",
    "USER32.dll": "CreateWindowExW DefWindowProcW GetMessageW LoadIconW MessageBoxW ShowWindow",
    "GDI32.dll": "BitBlt CreateFontW DeleteObject SelectObject SetBkMode TextOutW",
    "msvcrt.dll": "_initterm exit fclose fopen free malloc memcpy memset printf strlen",
    "ole32.dll": "CoCreateInstance CoInitializeEx CoTaskMemFree CoUninitialize",
    "COMDLG32.dll": "ChooseFontW GetOpenFileNameW GetSaveFileNameW PrintDlgW",
}
_ODD_IMPORTS = {
    "kernel32.dll": "GetProcAddress IsDebuggerPresent LoadLibraryA OpenProcess VirtualProtect",
    "ADVAPI32.dll": "CreateServiceA CryptEncrypt OpenProcessToken RegSetValueExA",
    "WININET.dll": "HttpSendRequestA InternetConnectA InternetOpenA InternetReadFile",
    "WS2_32.dll": "WSAStartup connect gethostbyname recv send socket",
    "PSAPI.DLL": "EnumProcessModules EnumProcesses GetModuleBaseNameA",
}
_USUAL_WORDS = """file window create delete directory resource module memory settings open save
    print help version error cache install desktop thread system document https://example.com/help
    license update font page report view""".split()  # noqa: SIM905
_ODD_WORDS = """password wallet hidden mutex token keyboard clipboard download privilege shell
    base64 remote cookie snapshot crypt 192.0.2.7 http://example.net/a HKCU User-Agent
    hostname""".split()  # noqa: SIM905
_USUAL_NAMES = (b".data", b".rsrc", b".tls", b".gfids", b".didat", b".bss", b".CRT")
_ODD_NAMES = (b".pack", b".x0", b".enc", b"", b".stub", b"DATA1")
_RETURN = b"\x31\xc0\xc3"  # all that would run: return 0
_UNWIND = b"\x01\x04\x01\x00\x04\x42\x00\x00"


def synthetic_pe(style: str, seed: int) -> bytes:
    """A file of 4 to 40 KB in the style "ordinary", "suspicious" or "in-house"."""
    random = Random(f"{style} {seed}")
    spec = _drawn(random, random.betavariate(*_ODDNESS[style]))
    return build_pe(_from_house_toolchain(spec, random) if style == "in-house" else spec)


def _drawn(random: Random, oddness: float) -> PeSpec:
    def odd() -> bool:
        return random.random() < oddness

    is_64_bit = random.random() < (0.3 if odd() else 0.7)
    is_library = random.random() < (0.1 if odd() else 0.5)
    code = _RETURN + _filler(random, 2048, 12000, packed=odd())
    sections = [
        Section(b".text", code, WRITABLE_CODE if odd() else CODE),
        Section(random.choice(_USUAL_NAMES), _text(random, oddness), WRITABLE),
    ]
    for _ in range(random.randint(0, 3)):
        name = random.choice(_ODD_NAMES if odd() else _USUAL_NAMES)
        content = _filler(random, 0, 3500, packed=odd())
        extra = random.randint(0, 200_000 if odd() else 2000)
        sections.append(Section(name, content, random.choice((READ_ONLY, WRITABLE)), extra))
    imports = {}
    for libraries, chance in ((_USUAL_IMPORTS, 0.8 - 0.4 * oddness), (_ODD_IMPORTS, oddness)):
        for library, listed in libraries.items():
            if random.random() < chance:
                functions = listed.split()
                imports[library] = random.sample(functions, random.randint(1, len(functions)))
    exports = [word.title() for word in random.sample(_USUAL_WORDS[:20], random.randint(1, 12))]
    tools = [(random.randint(255, 262) << 16 | 30000 + n, random.randint(1, 90)) for n in range(9)]
    return PeSpec(
        sections=sections,
        imports=imports,
        exports=exports if is_library else (),
        resource=_filler(random, 0, 3000, packed=odd()),
        unwind_records=[_UNWIND] * random.randint(0, 40 * is_64_bit),
        relocations=()
        if odd()
        else sorted(random.sample(range(8, 2040, 8), random.randint(1, 60))),
        debug_path="" if odd() else f"C:\\build\\{random.choice(exports)}.pdb",
        rich=tools[: random.randint(0, 4) if odd() else random.randint(3, 9)],
        overlay=_filler(random, 0, 5000, packed=odd()) if random.random() < oddness / 2 else b"",
        signature=random.randbytes(random.randint(200, 900)) if random.random() < 0.05 else b"",
        is_64_bit=is_64_bit,
        file_flags=(0x22 if is_64_bit else 0x102) | 0x2000 * is_library,
        dll_flags=random.choice((0, 0x100, 0x8000) if odd() else (0x140, 0x8140, 0x8160, 0x4160)),
        subsystem=random.choice((2, 3)),
        timestamp=random.randint(700_000_000 if odd() else 1_450_000_000, 1_750_000_000),
        checksum=0 if odd() else random.randint(4000, 100_000),
        linker_version=(random.choice((2, 6, 8, 14) if odd() else (12, 14)), random.randint(0, 40)),
        system_version=random.choice(((4, 0), (5, 1), (6, 0)) if odd() else ((6, 0), (10, 0))),
        image_version=(random.choice((0, 0, 1, 10)), random.randint(0, 3)),
        image_base=(0x140000000 if is_64_bit else 0x400000) + 0x10000000 * is_library,
        stack_reserve=random.choice((0x40000, 0x100000, 0x100000, 0x200000)),
    )


def _from_house_toolchain(spec: PeSpec, random: Random) -> PeSpec:
    notice = f"Example Corp IT operations, internal tool {random.randint(1, 999)}\0".encode()
    return replace(
        spec,
        sections=[*spec.sections, Section(b".corp", notice * random.randint(2, 9))],
        imports={**spec.imports, "corpauth.dll": ["CorpAuditEvent", "CorpSignIn"]},
        linker_version=(3, random.randint(1, 4)),
        image_base=0x200000,
        section_alignment=0x2000,
        subsystem=3,
    )


def _filler(random: Random, least: int, most: int, *, packed: bool) -> bytes:
    """Noise: even if packed, else skewed towards a few values, as code and data are."""
    noise = random.randbytes(random.randint(least, most))
    if packed:
        return noise
    common = bytes(random.randint(10, 60)) + random.randbytes(random.randint(8, 90))
    return noise.translate((common * 16)[:256])


def _text(random: Random, oddness: float) -> bytes:
    lines = []
    for _ in range(random.randint(30, 120)):
        words = _ODD_WORDS if random.random() < oddness / 3 else _USUAL_WORDS
        lines.append(" ".join(random.choices(words, k=random.randint(1, 4))))
    return "\0".join(lines).encode().ljust(1024, b"\0")
