"""What the authors of EMBER2024 publish, and where."""

from dataclasses import dataclass

LICENCE = "Apache-2.0"
CREDIT = 'Joyce et al., "EMBER2024", KDD 2025'
MODEL_SHA256 = "4252027863492ac138785c8c18576f43dad77d00faddc14e8c0072e8db419f99"
FIRST_TEST_DAY = "2024-09-22"  # the models were trained on the 52 weeks before it


@dataclass(frozen=True)
class HubFile:
    """A file on the Hugging Face Hub. Its size is only for telling the user."""

    repo: str
    repo_type: str
    name: str
    megabytes: int


@dataclass(frozen=True)
class FileType:
    """One kind of PE file in the data set."""

    name: str
    files_a_week: int
    megabytes: int

    @property
    def archive(self) -> HubFile:
        """The published archive with this type's test weeks."""
        return HubFile("joyce8/EMBER2024", "dataset", f"{self.name}_test.zip", self.megabytes)


MODEL = HubFile("joyce8/EMBER2024-benchmark-models", "model", "EMBER2024_PE.model", 4)
FILE_TYPES = (
    FileType("Win32", 30_000, 2593),
    FileType("Win64", 10_000, 1176),
    FileType("Dot_Net", 5_000, 221),
)
FILES = (MODEL, *(kind.archive for kind in FILE_TYPES))
