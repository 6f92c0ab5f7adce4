//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math"
	"strconv"

	"github.com/weft-rdma/weft/internal/tool/bench"
)

// The layout, in pixels. A cell is a panel with its title and labels.
const (
	legendHeight            = 36
	cellWidth, cellHeight   = 300, 250
	panelLeft, panelTop     = 58, 36
	panelWidth, panelHeight = 216, 176
)

// The plot has a background of its own, since a page's theme may differ from the system's.
const plotStyle = `<style>
text { font: 12px system-ui, sans-serif; fill: #59636e; dominant-baseline: central }
.title { font-size: 13px; font-weight: 600; fill: #1f2328 } .end { text-anchor: end } .middle { text-anchor: middle }
.paper { fill: #fff } .grid { stroke: #d8dee4 }
.weft { stroke: #0969da; fill: #0969da; stroke-width: 2 } .peer { stroke: #bc4c00; fill: #fff; stroke-width: 2 }
line.peer { stroke-dasharray: 5 4 }
@media (prefers-color-scheme: dark) {
  text { fill: #9198a1 } .title { fill: #e6edf3 } .paper { fill: #0d1117 } .grid { stroke: #30363d }
  .weft { stroke: #58a6ff; fill: #58a6ff } .peer { stroke: #f0883e; fill: #0d1117 }
}
</style>
`

// A canvas is the body of an SVG picture.
type canvas struct{ bytes.Buffer }

type point struct{ x, y float64 }

// plot draws the rows size-, with a panel for each mode and device.
func (rep report) plot(sizes []int) []byte {
	var c canvas
	c.curve("weft", []point{{20, 20}, {50, 20}})
	c.text("", point{62, 20}, "weft")
	c.curve("peer", []point{{120, 20}, {150, 20}})
	c.text("", point{162, 20}, "its best peer at each size: libfabric or UCX, over TCP or in shared memory")
	for down, mode := range []string{bench.Latency, bench.Bandwidth} {
		for across, device := range devices {
			var ours, theirs []point
			for _, size := range sizes {
				r := sizeRow(device, mode, size)
				if res := rep.Results[r.name]; res.failure() == "" {
					o := r.outcome(res)
					ours, theirs = append(ours, point{float64(size), o.weft}), append(theirs, point{float64(size), o.peer})
				}
			}
			fmt.Fprintf(&c, `<g transform="translate(%d %d)">`+"\n", across*cellWidth+panelLeft, legendHeight+down*cellHeight+panelTop)
			c.text("title", point{16 - panelLeft, -20}, fmt.Sprintf("%s %s, %s", device, mode, modes[mode].unit))
			c.panel(ours, theirs)
			c.WriteString("</g>\n")
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>Latency and bandwidth of weft's devices and their best peers, by the size of a message</title>
%s<rect class="paper" width="100%%" height="100%%" rx="6"/>
%s</svg>
`, len(devices)*cellWidth, legendHeight+2*cellHeight, plotStyle, c.Bytes())
}

// panel draws figures by ascending size, on logarithmic axes.
func (c *canvas) panel(ours, theirs []point) {
	if len(ours) == 0 {
		c.text("middle", point{panelWidth / 2, panelHeight / 2}, "not measured")
		return
	}
	low, high := math.Inf(1), 0.0
	for i := range ours {
		low, high = min(low, ours[i].y, theirs[i].y), max(high, ours[i].y, theirs[i].y)
	}
	ticks := ticksAround(low, high)
	x := func(size float64) float64 { return panelWidth * fraction(size, ours[0].x, ours[len(ours)-1].x) }
	y := func(figure float64) float64 {
		return panelHeight * (1 - fraction(figure, ticks[0], ticks[len(ticks)-1]))
	}
	for _, tick := range ticks {
		c.line("grid", point{0, y(tick)}, point{panelWidth, y(tick)})
		c.text("end", point{-10, y(tick)}, strconv.FormatFloat(tick, 'g', 8, 64))
	}
	free := math.Inf(-1) // where the next label has room
	for _, p := range ours {
		if x(p.x) >= free {
			c.text("middle", point{x(p.x), panelHeight + 16}, sizeLabel(int(p.x)))
			free = x(p.x) + 42
		}
	}
	place := func(figures []point) (pixels []point) {
		for _, p := range figures {
			pixels = append(pixels, point{x(p.x), y(p.y)})
		}
		return pixels
	}
	c.curve("peer", place(theirs))
	c.curve("weft", place(ours))
}

// fraction returns how far a value is from low to high, on a logarithmic scale.
func fraction(value, low, high float64) float64 {
	if low == high {
		return 0.5
	}
	return math.Log(value/low) / math.Log(high/low)
}

// ticksAround returns the shortest part of the series 1, 2, 5, 10 that spans low and high.
func ticksAround(low, high float64) (ticks []float64) {
	for power := int(math.Floor(math.Log10(low))); ; power++ {
		for _, step := range []float64{1, 2, 5} {
			tick := step * math.Pow10(power)
			if tick <= low {
				ticks = nil
			}
			if ticks = append(ticks, tick); tick >= high {
				return ticks
			}
		}
	}
}

func sizeLabel(size int) string {
	switch {
	case size%(1<<20) == 0:
		return fmt.Sprint(size>>20, " MiB")
	case size%(1<<10) == 0:
		return fmt.Sprint(size>>10, " KiB")
	}
	return fmt.Sprint(size, " B")
}

func (c *canvas) curve(class string, points []point) {
	for i, p := range points[1:] {
		c.line(class, points[i], p)
	}
	for _, p := range points {
		fmt.Fprintf(c, `<circle class="%s" cx="%.1f" cy="%.1f" r="3"/>`+"\n", class, p.x, p.y)
	}
}

func (c *canvas) line(class string, from, to point) {
	fmt.Fprintf(c, `<line class="%s" x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f"/>`+"\n", class, from.x, from.y, to.x, to.y)
}

func (c *canvas) text(class string, at point, words string) {
	fmt.Fprintf(c, `<text class="%s" x="%.1f" y="%.1f">%s</text>`+"\n", class, at.x, at.y, words)
}
