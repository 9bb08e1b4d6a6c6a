"""Prints docs/cpp-reference.md: the declarations and comments of each public header.

It relies on the layout that clang-format gives them.
"""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "cpp/tensorgrove"
INCLUDE = re.compile(r'^#include "tensorgrove/(.+)"', re.MULTILINE)
NOISE = re.compile(r"^ *(#pragma|#include|#undef|// clang-format|// NOLINT).*\n", re.MULTILINE)
PRIVATE = re.compile(
    r"^( *) private:\n.*?(?=^\1};)|^namespace detail {.*?// namespace detail\n",
    re.MULTILINE | re.DOTALL,
)
# From the end of a function's parameters to its opening brace, with a constructor's initialisers.
BODY = re.compile(r"(\)(?: const| noexcept| override)*)(?:\s+: [^;]*?[)}])? \{")


def without_bodies(text: str) -> str:
    parts, start = [], 0
    while body := BODY.search(text, start):
        parts += [text[start : body.start()], body[1], ";"]
        depth, start = 1, body.end()
        while depth:
            depth += {"{": 1, "}": -1}.get(text[start], 0)
            start += 1
    return "".join(parts) + text[start:]


def declarations(header: str) -> str:
    text = without_bodies(PRIVATE.sub("", NOISE.sub("", (SOURCES / header).read_text())))
    text = re.sub(r"\binline (?!constexpr)", "", text)
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"\n+(?= *};)", "\n", text)).strip()


def link(header: str) -> str:
    return f"[`{Path(header).name}`](#{re.sub('[/.]', '', header)})"


def page() -> str:
    headers = INCLUDE.findall((SOURCES / "tensorgrove.h").read_text())
    folders: dict[str, list[str]] = {}
    for header in headers:
        folders.setdefault(header.partition("/")[0], []).append(link(header))
    rows = [f"| `{folder}` | {', '.join(links)} |" for folder, links in folders.items()]
    return "\n\n".join(
        [
            "# C++ reference",
            "The declarations of every public header, which `make docs` copies here. Include one "
            "as `tensorgrove/NAME`. [C++](cpp.md) is the introduction.",
            "\n".join(["| Folder | Headers |", "|---|---|", *rows]),
            *(f"## {header}\n\n```cpp\n{declarations(header)}\n```" for header in headers),
        ]
    )


if __name__ == "__main__":
    print(page())
