"""Resolve the paths under which Label Studio serves and exports images."""

import re
from collections import defaultdict
from functools import cached_property
from urllib.parse import unquote

from datasets_bd.layouts.resolver import ImageResolver, create_ambiguity_error
from datasets_bd.sources.file import IMAGE_SUFFIX, SourceFile

_LOCAL_FILE = re.compile(r"/data/local-files/?\?d=(.*)")
_UPLOAD = re.compile(r"(^|/)upload/\d+/")
# An export prefixes a hash and `__` to a file that it downloads, and an upload gets an id and `-`.
_PREFIXES = (re.compile(r"^[0-9a-f]{6,8}__"), re.compile(r"^[0-9a-f]{8}-"))


class TaskImageResolver:
    """Finds a task's image as Label Studio stored it, or else as it was before the upload."""

    def __init__(self, resolver: ImageResolver) -> None:
        self._resolver = resolver

    def find_image(
        self, url: str, referrer: SourceFile, split: int | None = None
    ) -> SourceFile | None:
        """Raises OptionError if several images match."""
        if match := _LOCAL_FILE.search(url):
            paths = [f"/{unquote(match[1])}", f"/{match[1]}"]
        elif "://" in url:
            path = url.partition("://")[2].partition("?")[0]
            paths = [f"/{unquote(path)}", f"/{path}"]
        else:
            paths = [url, unquote(url)]
        for path in dict.fromkeys(paths):
            if image := self._resolver.find_image(path, referrer, split):
                return image
        name = re.split(r"[/\\]", unquote(url if match else paths[-1]))[-1]
        is_stored_name = _UPLOAD.search(url) or any(p.match(name) for p in _PREFIXES)
        matches = self._by_stored_name.get(_normalize_name(name)) if is_stored_name else None
        matches = matches or self._by_downloaded_name.get(_normalize_name(name))
        for prefix in _PREFIXES:
            name, is_prefixed = prefix.subn("", name)
            if is_prefixed and not matches:
                matches = self._by_stored_name.get(_normalize_name(name))
        if matches and matches[1:]:
            raise create_ambiguity_error(f"{referrer.path}:", url, matches)
        return matches[0] if matches else None

    @cached_property
    def _by_stored_name(self) -> dict[str, list[SourceFile]]:
        index = defaultdict(list)
        for image in self._resolver.images:
            index[_normalize_name(image.name)].append(image)
        return dict(index)

    @cached_property
    def _by_downloaded_name(self) -> dict[str, list[SourceFile]]:
        """The images of another export of the project, by their names without its prefix."""
        index = defaultdict(list)
        for image in self._resolver.images:
            if match := _PREFIXES[0].match(image.name):
                index[_normalize_name(unquote(image.name[match.end() :]))].append(image)
        return dict(index)


def _normalize_name(name: str) -> str:
    """Sanitize `name` as Django does for an upload, and drop its extension."""
    return re.sub(r"[^-\w.]", "", IMAGE_SUFFIX.sub("", name).strip().replace(" ", "_"))
