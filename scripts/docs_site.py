"""MkDocs hooks that put the README, the changelog and linked source files on the site.

The pages link to each other as files of the repository, so that they can be read there too.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}
# Code is matched too, so that what only looks like a link inside it is passed over.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!https?:)([^)#]+)", re.DOTALL)
LIST_ITEM = re.compile(r"^- .*(?:\n+  .*)+", re.MULTILINE)
LANGUAGES = {".py": "python", ".cpp": "cpp", ".h": "cpp", ".sh": "sh"}


def target_of(link: str, page: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(page), link))


def site_path(path: str) -> str:
    """Where a file of the repository is among the site's sources."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return ROOT_PAGES.get(path, f"source/{path}.md")


def repository_path(uri: str) -> str:
    return next((path for path in ROOT_PAGES if site_path(path) == uri), f"docs/{uri}")


def listing(path: str) -> str:
    language = LANGUAGES.get(Path(path).suffix, "text")
    code = (ROOT / path).read_text()
    return f"---\nsearch: {{exclude: true}}\n---\n# {path}\n\n````{language}\n{code}````\n"


def from_github(markdown: str) -> str:
    """Python-Markdown needs four spaces inside a list item, and more blank lines."""
    markdown = LIST_ITEM.sub(lambda item: item[0].replace("\n  ", "\n    "), markdown)
    markdown = re.sub(r"(:|```)\n- ", r"\1\n\n- ", markdown)
    # The docstrings' examples are sessions too, whose prompts are not to be copied.
    return re.sub(r"```python(?=\s+>>> )", "```pycon", markdown)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, uri in ROOT_PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / path)))
    linked = {
        target_of(link, repository_path(file.src_uri))
        for file in files.documentation_pages()
        for link in CODE_OR_LINK.findall(file.content_string)
        if link
    }
    for path in sorted(linked):
        if site_path(path).startswith("source/") and (ROOT / path).is_file():
            files.append(File.generated(config, site_path(path), content=listing(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    uri = page.file.src_uri
    if uri.startswith("source/"):
        return markdown

    def relink(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        target = site_path(target_of(match[1], repository_path(uri)))
        return f"]({posixpath.relpath(target, posixpath.dirname(uri) or '.')}"

    return CODE_OR_LINK.sub(relink, from_github(markdown))
