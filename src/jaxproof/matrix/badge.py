"""The matrix as a badge for a README: an SVG file that loads nothing else."""

from collections.abc import Sequence
from html import escape

from packaging.version import Version

from jaxproof.matrix.rows import MatrixRow

_GREEN, _YELLOW, _RED, _GRAY = "#2e7d32", "#946200", "#c62828", "#666"
_LABEL_WIDTH, _LETTER_WIDTH, _MARGIN = 36, 6, 7


def as_svg(rows: Sequence[MatrixRow]) -> str:
    words, color = verdict(rows)
    text, length = escape(words), len(words) * _LETTER_WIDTH
    width = _LABEL_WIDTH + length + 2 * _MARGIN
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img">
<title>JAX: {text}</title>
<rect width="{width}" height="20" rx="3" fill="{color}"/>
<path d="M3 0H{_LABEL_WIDTH}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#444"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
<text x="{_MARGIN}" y="14" textLength="{_LABEL_WIDTH - 2 * _MARGIN}">JAX</text>
<text x="{_LABEL_WIDTH + _MARGIN}" y="14" textLength="{length}">{text}</text>
</g>
</svg>
"""


def verdict(rows: Sequence[MatrixRow]) -> tuple[str, str]:
    """The badge's words and color. It is green only if every cell passed on its own device."""
    cells = [row for row in rows if row.kind == "cell"]
    if broken := sum(row.status == "broken" for row in cells):
        return f"{broken} of {len(cells)} cells broken", _RED
    verified = [Version(row.jax) for row in cells if row.status == "verified"]
    if not verified:
        return "unverified", _GRAY
    span = " to ".join(map(str, sorted({min(verified), max(verified)})))
    if len(verified) < len(cells):
        return f"{span}: {len(verified)} of {len(cells)} cells verified", _YELLOW
    return f"{span} verified", _GREEN
