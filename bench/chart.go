package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

const (
	chartWidth  = 860
	chartMargin = 16
	labelWidth  = 60
	panelWidth  = 256
	barSpace    = 195 // of a panel; the rest is for the figure
	barPitch    = 20
	barHeight   = 14
	headingRoom = 44
)

var colours = map[style]string{usual: "#9aa0a6", tuned: "#e69f00", kit: "#0072b2"}

// chart draws a row of panels for each case that takes all three operators through the phases.
func (all results) chart() string {
	var body strings.Builder
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(&body, `<text x="%.0f" y="%.0f"%s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
	}
	top := float64(chartMargin)
	for _, r := range all {
		if r.edits > 0 || !slices.Equal(r.styles, allStyles) {
			continue
		}
		text(chartMargin, top+12, ` font-size="14" font-weight="bold"`, r.title())
		for column, m := range []metric{seconds, writes, heap} {
			left := float64(chartMargin + labelWidth + column*panelWidth)
			text(left, top+headingRoom-8, ` fill="#555"`, m.name)
			longest := 0.0
			for _, how := range r.styles {
				longest = max(longest, r.spread(how, m).high)
			}
			for row, how := range r.styles {
				y, s, scale := top+float64(headingRoom+row*barPitch), r.spread(how, m), barSpace/longest
				if column == 0 {
					text(chartMargin, y+11, "", string(how))
				}
				fmt.Fprintf(&body, `<rect x="%.0f" y="%.0f" width="%.1f" height="%d" fill="%s"/>`+"\n", left, y, s.median*scale, barHeight, colours[how])
				fmt.Fprintf(&body, `<path d="M%.1f %.0fH%.1f" stroke="#222"/>`+"\n", left+s.low*scale, y+barHeight/2, left+s.high*scale)
				text(left+s.high*scale+6, y+11, "", fmt.Sprintf(m.format, s.median))
			}
		}
		top += float64(headingRoom + len(r.styles)*barPitch + chartMargin)
	}
	text(chartMargin, top+8, ` fill="#555"`, "Shorter is better. A bar is the median and its line the range. Each panel has its own scale, from zero.")
	height := top + 8 + chartMargin
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%.0[2]f" viewBox="0 0 %[1]d %.0[2]f" font-family="sans-serif" font-size="12" fill="#222">`+
		"\n"+`<rect width="%[1]d" height="%.0[2]f" fill="#fff"/>`+"\n%[3]s</svg>\n", chartWidth, height, &body)
}
