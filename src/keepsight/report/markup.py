"""Users' text as text, in Markdown, LaTeX and CSV."""

import re
import textwrap

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    **{mark: "\\" + mark for mark in "&%$#_{}"},
}


def markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*|\[\]$~]|(?<![^\W_])_|_(?![^\W_])|^#", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def indented(text: str) -> str:
    """A Markdown code block, which no content can close."""
    return textwrap.indent(text.rstrip(), "    ") + "\n"


def latex(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return "{}" * escaped.startswith(("[", "*")) + escaped  # the end of the row before would take it as its own


def csv_cell(text: str) -> str:
    """A spreadsheet would take some texts for formulas."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
