"""A bar chart as SVG text."""

COLOURS = ("#0b6bcb", "#e08a1e", "#8a8f98")
WIDTH, LEFT, TOP, BAR, GAP = 680, 100, 56, 11, 9


def bar_chart(title, series, groups):
    """`groups` maps a label to one number for each of the series."""
    pitch = BAR * len(series) + GAP
    height = TOP + pitch * len(groups)
    scale = (WIDTH - LEFT - 50) / max(map(max, groups.values()))

    def bar(x, y, length, colour, label):
        return (
            f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 1}" fill="{colour}"/>'
            f'<text x="{x + length + 4:.1f}" y="{y + BAR - 2}" font-size="10">{label}</text>'
        )

    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        f'<title>{title}</title><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="20" font-weight="bold">{title}</text>',
        *(bar(LEFT + 80 * n, 31, BAR, COLOURS[n], name) for n, name in enumerate(series)),
    ]
    for row, (label, numbers) in enumerate(groups.items()):
        top = TOP + row * pitch
        lines.append(
            f'<text x="{LEFT - 8}" y="{top + pitch // 2}" text-anchor="end">{label}</text>'
        )
        for n, number in enumerate(numbers):
            lines.append(bar(LEFT, top + n * BAR, number * scale, COLOURS[n], f"{number:.1f}"))
    return "\n".join([*lines, "</svg>", ""])
