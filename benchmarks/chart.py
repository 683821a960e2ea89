"""Draws grouped bars as SVG."""

import math
from xml.etree.ElementTree import Element, SubElement, indent, tostring

COLOURS = ["#999999", "#0072b2", "#e69f00"]
WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 880, 300, 40, 50, 270


def bar_chart(title, series):
    """`series` maps each name to its values by label."""
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {WIDTH} {HEIGHT}")
    svg.set("style", "font: 12px sans-serif")

    def add(tag, text=None, **attributes):
        values = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, values).text = text

    def bar(x, y, width, height, fill):
        add(
            "rect",
            x=round(x),
            y=round(y, 1),
            width=round(width),
            height=round(height, 1),
            fill=fill,
        )

    bar(0, 0, WIDTH, HEIGHT, "white")
    add("text", title, x=LEFT, y=22, font_weight="bold")
    step = math.ceil(max(max(values.values()) for values in series.values()) / 5)
    scale = (BOTTOM - TOP) / (5 * step)
    for tick in range(0, 6 * step, step):
        bar(LEFT, BOTTOM - tick * scale, WIDTH - LEFT, 1, "#e0e0e0")
        add("text", str(tick), x=LEFT - 6, y=round(BOTTOM - tick * scale + 4), text_anchor="end")
    labels = list(next(iter(series.values())))
    slot = (WIDTH - LEFT) / len(labels)
    thickness = slot / (len(series) + 1)
    for number, (name, values) in enumerate(series.items()):
        bar(WIDTH - 300 + 100 * number, 12, 12, 12, COLOURS[number])
        add("text", name, x=WIDTH - 282 + 100 * number, y=22)
        for position, label in enumerate(labels):
            x, height = LEFT + position * slot + (number + 0.5) * thickness, values[label] * scale
            bar(x, BOTTOM - height, thickness, height, COLOURS[number])
    for position, label in enumerate(labels):
        x = round(LEFT + (position + 0.5) * slot)
        add("text", str(label), x=x, y=BOTTOM + 18, text_anchor="middle")
    indent(svg)
    return tostring(svg, "unicode") + "\n"
