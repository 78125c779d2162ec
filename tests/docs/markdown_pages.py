"""Parse the project's Markdown pages: code blocks, shell commands, links and anchors."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class CodeBlock:
    page: Path
    language: str
    source: str

    @property
    def file_name(self):
        """The file that a first line such as `# mine.py` names, or None."""
        match = re.match(r"# (\S+\.(?:py|yaml|yml))\n", self.source)
        return match and match[1]


def read_page(page):
    return page.read_text(encoding="utf-8")


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def list_code_blocks(page, language=None):
    blocks = (CodeBlock(page, *match) for match in CODE_BLOCK.findall(read_page(page)))
    return [block for block in blocks if language in (None, block.language)]


def list_shell_commands(page):
    """The commands of the `sh` blocks, with continuation lines joined."""
    source = "".join(block.source for block in list_code_blocks(page, "sh"))
    lines = source.replace("\\\n", "").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def read_prose(page):
    return CODE_BLOCK.sub("", read_page(page))


def list_link_targets(page):
    return re.findall(r"\]\(([^)\s]+)\)", read_prose(page))


def list_anchors(page):
    """The anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
