"""Record which files in a directory belong to the report, and which inputs produced them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from analysis.store.directory import Directory

PAGE_FILE = "index.html"
MANIFEST_FILE = "bdsweep-report.json"

_REPORT_FILE_PATTERN = re.compile(
    r"index\.html|(?:figures|tables)/[a-z0-9-]+\.(?:png|pdf|md|tex|csv)"
)
_REPORT_PAGE_PATTERN = re.compile(r'<link rel="icon" href="data:,">\s*<title>bdsweep: ')


@dataclass(frozen=True)
class ReportManifest:
    files: set[str]
    fingerprint: str | None = None  # of the report's inputs; None while it is being written
    digest: str | None = None  # of the files' content
    winner_summaries: dict[str, list[str]] = field(default_factory=dict)  # cached for `status`

    @classmethod
    def read_from(cls, directory: Directory) -> "ReportManifest":
        """Read the manifest. If it is missing or corrupt, recover the file list from the page."""
        try:
            stored = json.loads(directory.read(MANIFEST_FILE))
            if PAGE_FILE in (files := set(filter(_REPORT_FILE_PATTERN.fullmatch, stored["files"]))):
                summaries = stored.get("winner_summaries", {})
                return cls(files, stored["fingerprint"], stored.get("digest"), summaries)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            pass
        page = (
            directory.read(PAGE_FILE).decode(errors="replace")
            if directory.exists(PAGE_FILE)
            else ""
        )
        if not _REPORT_PAGE_PATTERN.search(page):
            return cls(set())
        # Pages of 0.2.0 and earlier name their files in `href`.
        pattern = f' (?:data-file|href)="({_REPORT_FILE_PATTERN.pattern})"'
        return cls({PAGE_FILE, *re.findall(pattern, page)})

    def write_to(self, directory: Directory) -> None:
        stored = vars(self) | {"files": sorted(self.files)}
        directory.write(MANIFEST_FILE, json.dumps(stored, indent=1).encode())


def compute_files_digest(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode() + hashlib.sha256(files[name]).digest())
    return digest.hexdigest()
