package main

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// table is rows of cells, the heading first.
type table [][]string

// markdown reads well in a terminal too, when padded.
func (t table) markdown(padded bool) string {
	widths := make([]int, len(t[0]))
	for _, cells := range t {
		for i, cell := range cells {
			if padded {
				widths[i] = max(widths[i], utf8.RuneCountInString(cell))
			}
		}
	}
	var b strings.Builder
	for n, cells := range t {
		for i, cell := range cells {
			fmt.Fprintf(&b, "| %-*s ", widths[i], cell)
		}
		b.WriteString("|\n")
		if n == 0 {
			for _, width := range widths {
				b.WriteString("|" + strings.Repeat("-", max(width+2, 3)))
			}
			b.WriteString("|\n")
		}
	}
	return b.String()
}

// figure writes v to three digits.
func figure(v float64) string {
	switch size := math.Abs(v); {
	case size >= 999500:
		return figure(math.Round(v/1e3)/1e3) + "M"
	case size >= 9999.5:
		return figure(v/1e3) + "k"
	case size >= 99.95:
		return strconv.FormatFloat(v, 'f', 0, 64)
	case size < 0.0005:
		return "0"
	case size < 0.9995:
		return strconv.FormatFloat(v, 'f', 3, 64)
	}
	return fmt.Sprintf("%#.3g", v)
}

func times(ratio float64) string {
	if ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f×", ratio)
}

func (r *result) label(metric string) string {
	i := slices.IndexFunc(metrics, func(m struct{ key, label string }) bool { return m.key == metric })
	if i < 0 {
		return metric
	}
	return strings.ReplaceAll(metrics[i].label, "#", strings.NewReplacer("request", "req", "connection", "conn").Replace(r.Unit))
}

// title marks with † a peer whose handlers must not block.
func (r row) title() string {
	if r.Role == baseline {
		return "before"
	}
	if r.Role == peer && !r.MayBlock {
		return r.Name + " †"
	}
	return r.Name
}

// cell is a median, and with spread, half the range of the rounds.
func (r row) cell(metric string, spread bool) string {
	s, ok := r.Stats[metric]
	switch {
	case r.Error != "":
		return "failed"
	case !ok:
		return ""
	case spread && s.Median > 0 && s.Max > s.Min:
		return fmt.Sprintf("%s ±%.0f%%", figure(s.Median), 50*(s.Max-s.Min)/s.Median)
	}
	return figure(s.Median)
}

// detail shows all of one scenario, for a terminal.
func (r *result) detail() string {
	t := table{{"server"}}
	for _, row := range r.Rows {
		t = append(t, []string{row.title()})
	}
	for _, m := range metrics {
		if slices.ContainsFunc(r.Rows, func(row row) bool { _, ok := row.Stats[m.key]; return ok }) {
			t[0] = append(t[0], r.label(m.key))
			for i, row := range r.Rows {
				t[i+1] = append(t[i+1], row.cell(m.key, m.key != allocs))
			}
		}
	}
	text := fmt.Sprintf("`%s`: %s.\n\n%s\n", r.Name, r.Title, t.markdown(true))
	for _, q := range r.Ratios {
		parts := q.others()
		if q.ToPeer > 0 {
			parts = slices.Insert(parts, 0, fmt.Sprintf("%s %s (ahead in %d of %d)", times(q.ToPeer), q.Peer, q.Ahead, q.Rounds))
		}
		if parts != nil {
			text += fmt.Sprintf("- %s, %s: %s\n", q.Server, r.label(q.Metric), strings.Join(parts, ", "))
		}
	}
	for _, row := range r.Rows {
		if row.Error != "" {
			text += fmt.Sprintf("- %s failed: `%s`\n", row.Name, strings.ReplaceAll(row.Error, "`", "'"))
		}
	}
	for _, note := range r.notes {
		text += "- " + note + "\n"
	}
	return text
}

// others compares wharf with all but the best peer.
func (q ratio) others() (parts []string) {
	for _, rival := range slices.Sorted(maps.Keys(q.ToRivals)) {
		if by := q.ToRivals[rival]; by > 0 {
			parts = append(parts, times(by)+" "+rival)
		}
	}
	if q.ToOther > 0 {
		parts = append(parts, times(q.ToOther)+" before")
	}
	if q.ToFloor > 0 {
		parts = append(parts, times(q.ToFloor)+" the floor")
	}
	return parts
}

// lost counts rounds, since a figure of zero has no ratio.
func (q ratio) lost() bool { return 2*q.Ahead < q.Rounds }

// verdict is the ratio to the best peer with its range, and marks a loss.
func (q ratio) verdict() string {
	text := times(q.ToPeer)
	if q.lost() {
		text = "**" + strings.TrimSpace(text+" behind") + "**"
	}
	if q.Low > 0 && q.High > q.Low {
		text += fmt.Sprintf(" (%.2f to %.2f)", q.Low, q.High)
	}
	return text
}

// figures is the cells that every table has for a ratio, under figuresHeading.
func (r *result) figures(q ratio) []string {
	best := r.row(q.Peer)
	return []string{r.label(q.Metric), r.row(q.Server).cell(q.Metric, false), strings.TrimSpace(best.cell(q.Metric, false) + " " + best.title()), q.verdict()}
}

var figuresHeading = []string{"measure", "wharf", "best peer", "ratio"}

// summary has a line for each scenario's headline, and for each other figure in which a peer is ahead.
func summary(set []result) table {
	t := table{slices.Concat([]string{"work", "scenario"}, figuresHeading, []string{"against others"})}
	for _, r := range set {
		var behind bool
		for _, q := range r.Ratios {
			lead := []string{r.Title, r.Name}
			if q.Server != "wharf" {
				lead[1] += " (" + q.Server + ")"
			}
			switch {
			case q.Metric == r.Judged[0]:
				behind = q.lost()
			case !q.lost() || behind && (q.Metric == rate || q.Metric == cpu):
				continue // Rate and CPU tell the same loss twice.
			default:
				lead = []string{"", ""}
			}
			t = append(t, slices.Concat(lead, r.figures(q), []string{strings.Join(q.others(), ", ")}))
		}
	}
	return t
}

// brief has a line for each scenario's first ratio, for readers who do not know the suite.
func brief(set []result) table {
	t := table{append([]string{"work"}, figuresHeading...)}
	for _, r := range set {
		if len(r.Ratios) > 0 {
			t = append(t, append([]string{r.Title}, r.figures(r.Ratios[0])...))
		}
	}
	return t
}

func (r *result) row(name string) row {
	if i := slices.IndexFunc(r.Rows, func(row row) bool { return row.Name == name }); i >= 0 {
		return r.Rows[i]
	}
	return row{}
}

// matrix shows each scenario's headline for every server.
func matrix(set []result) table {
	var servers []row
	t := table{{"scenario", "measure"}}
	for _, r := range set {
		t = append(t, []string{r.Name, r.label(r.Judged[0])})
		for _, sv := range r.Rows {
			findOrAdd(&servers, sv, func(seen row) bool { return seen.Name == sv.Name })
		}
	}
	for _, sv := range servers {
		t[0] = append(t[0], sv.title())
		for i, r := range set {
			t[i+1] = append(t[i+1], r.row(sv.Name).cell(r.Judged[0], false))
		}
	}
	return t
}

func (all *results) setting() string {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(all.Versions)) {
		versions = append(versions, name+" "+all.Versions[name])
	}
	runs := map[string]bool{}
	for _, r := range all.Scenarios {
		run := fmt.Sprintf("commit %s, in %d rounds of %g s", r.Commit, r.Rounds, r.Seconds)
		if r.Before != "" {
			run += `, where "before" is commit ` + r.Before
		}
		runs[run] = true
	}
	return fmt.Sprintf("- Measured: %s.\n- Machine: %s.\n- Versions: %s.\n",
		strings.Join(slices.Sorted(maps.Keys(runs)), "; "), all.Machine, strings.Join(versions, ", "))
}

const legend = "- Figures are medians. A ratio is the median of the rounds' own, followed by their range, and above 1× wharf is the better. † Handlers must not block.\n"
