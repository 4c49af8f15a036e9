"""Metadata of the five built-in datasets. The general layout readers parse their files."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class BuiltinDataset:
    name: str
    title: str
    publication: str
    """The paper or repository in which it was published."""
    classes: tuple[str, ...]
    original_count: int
    """The expected number of original images."""
    derived_count: int = 0
    """The expected number of augmented or otherwise derived images."""
    mendeley: tuple[str, int] | None = None
    """Its Mendeley Data record and version."""
    mirror: str | None = None
    """The address of a mirror on the Hugging Face Hub."""
    licence: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other spellings of a class, beyond case, separators and leading zeros."""
    positive_box_class: int | None = None
    """For YOLO labels: an image with a box of this class id is `classes[0]`, else `classes[1]`."""

    @property
    def credit(self) -> str:
        return ", ".join(filter(None, (self.title, self.publication, self.licence)))

    @property
    def download_instructions(self) -> str:
        fetch_hint = f"Run `bdsweep data fetch {self.name}`. Or: " if self.mendeley else ""
        return fetch_hint + self.manual_download_instructions

    @property
    def manual_download_instructions(self) -> str:
        """How to download it without `data fetch`."""
        add_command = f"bdsweep data add {self.name}"
        if not self.mendeley:
            return (
                f"It is described in {self.publication}. Ask its authors, and run `{add_command} "
                "FILES...`."
            )
        page_url = "https://data.mendeley.com/datasets/{}/{}".format(*self.mendeley)
        mirror_hint = (
            f" Or take a mirror of it: `{add_command} {self.mirror}`." if self.mirror else ""
        )
        return (
            f"Open {page_url} in a browser, choose Download All, and run `{add_command} "
            f"FILE.zip`.{mirror_hint}"
        )


_BRRI = (30, 33, 34, 49, 51, 52, 56, 57, 72, 75, 76, 79, 85, 87, 91, 93, 95)
_BINA = (7, 8, 10, 11, 12, 14, 16, 17, 19, 20, 21, 23, 24, 25, 26)

_DATASETS = (
    BuiltinDataset(
        name="footpath",
        title="FootpathVision",
        publication="Mendeley Data szkhrh8dc8 v1",
        mendeley=("szkhrh8dc8", 1),
        licence="CC BY 4.0",
        classes=("Encroached", "Unencroached"),
        aliases={"non-encroached": "Unencroached", "not encroached": "Unencroached"},
        original_count=1238,
    ),
    BuiltinDataset(
        name="rickshaw",
        title="Auto-RickshawImageBD",
        publication="arXiv 2510.26154",
        classes=("auto-rickshaw", "non-autorickshaw"),
        aliases={"auto": "auto-rickshaw", "non-auto": "non-autorickshaw"},
        positive_box_class=0,
        original_count=1331,
    ),
    BuiltinDataset(
        name="mango",
        title="MangoImageBD",
        publication="Mendeley Data hp2cdckpdr v2",
        mendeley=("hp2cdckpdr", 2),
        licence="CC BY 4.0",
        classes=(
            *("Amrapali", "Ashshina Classic", "Ashshina Zhinuk", "Banana Mango", "Bari-11"),
            *("Bari-4", "Fazli Classic", "Fazli Shurmai", "Gourmoti", "Harivanga", "Himsagor"),
            *("Katimon", "Langra", "Rupali", "Shada"),
        ),
        original_count=5703,
        derived_count=5703 + 17109,
    ),
    BuiltinDataset(
        name="paddy",
        title="PaddyVarietyBD",
        publication="Mendeley Data tx277syzhm v1",
        mendeley=("tx277syzhm", 1),
        mirror="hf://datasets/Project-AgML/PaddyVarietyBD_variety_classification",
        licence="CC BY 4.0",
        classes=(
            "BD70",
            *(f"Bd{number}" for number in _BRRI),
            *(f"Binadhan{number:02}" for number in _BINA),
            *("Br22", "Br23"),
        ),
        aliases={"BRRI dhan70": "BD70"} | {f"BRRI dhan{n}": f"Bd{n}" for n in _BRRI},
        original_count=14000,
        derived_count=56000,
    ),
    BuiltinDataset(
        name="road",
        title="Road damage in Dhaka",
        publication="arXiv 2510.03797",
        classes=("Damaged_Roads", "Good_Roads"),
        aliases={
            "damaged": "Damaged_Roads",
            "damaged road": "Damaged_Roads",
            "good": "Good_Roads",
            "good road": "Good_Roads",
        },
        original_count=450,
    ),
)

BUILTIN: Mapping[str, BuiltinDataset] = {builtin.name: builtin for builtin in _DATASETS}
