"""MkDocs hooks that put into the site the files outside docs/ which a page links to.

A link such as `../examples/masked_ppo.py` then works in the repository and on the site.
"""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_DOCS = Path(__file__).parent
_OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Adds each linked file that exists. MkDocs reports a link to any other."""
    pages = files.documentation_pages()
    for path in {path for page in pages for path in _OUTSIDE.findall(page.content_string)}:
        if (source := _DOCS.parent / path).is_file():
            files.append(File.generated(config, path, abs_src_path=str(source)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Points the links at those copies, and shows the README's commands where a page marks them."""
    readme = (_DOCS.parent / "README.md").read_text(encoding="utf-8")
    commands = re.findall(r"(?s)```sh\n.*?```", readme)[0]
    markdown = markdown.replace("<!-- the README's commands -->", commands)
    return _OUTSIDE.sub(r"](\1", markdown)
