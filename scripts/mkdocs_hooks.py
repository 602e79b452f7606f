"""Builds the site from pages that are written to be read in the repository."""

import posixpath
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
PAGES_AT_THE_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+")


def on_files(files, config):
    """Adds the README, and a page for each file outside docs/ that the manual links to."""
    for name, page in PAGES_AT_THE_ROOT.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / name)))
    linked = {
        _target(link, page.abs_src_path)
        for page in files.documentation_pages()
        for link in LINK.findall(page.content_string)
    }
    for path in linked:
        if _page_of(path).startswith("repository/") and (ROOT / path).exists():
            files.append(File.generated(config, _page_of(path), content=_listing(path)))
    return files


def on_page_markdown(markdown, page, config, files):
    if page.file.src_uri.startswith("repository/"):
        page.meta["search"] = {"exclude": True}
        return markdown

    def on_the_site(link):
        target = _page_of(_target(link[0], page.file.abs_src_path))
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    return re.sub(r"(?m)^(```\w+) file=(\S+)", r'\1 title="\2"', LINK.sub(on_the_site, markdown))


class PublicNames(griffe.Extension):
    """Tells mkdocstrings which names are public, since lazy_loader computes each `__all__`."""

    def on_object(self, *, obj, **kwargs):
        if obj.docstring:
            # Google's style treats only the plural as a section of doctests.
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_package(self, *, pkg, **kwargs):
        shown = set()
        for module in (pkg, *pkg.modules.values()):
            stub = module.filepath.with_suffix(".pyi")
            names = re.findall(r" as (\w+)", stub.read_text()) if stub.exists() else module.exports
            module.exports = [name for name in names or () if name not in shown]
            shown.update(module.exports)


def _target(link, source):
    return (Path(source).parent / link).resolve().relative_to(ROOT).as_posix()


def _page_of(path):
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return PAGES_AT_THE_ROOT.get(path, f"repository/{path}.md")


def _listing(path):
    found = ROOT / path
    if found.is_dir():
        text = "\n".join(sorted(each.name for each in found.glob("[!._]*")))
    else:
        text = found.read_text(encoding="utf-8")
    return f"# `{path}`\n\n````{found.suffix[1:] or 'text'}\n{text}\n````\n"
