package main

import (
	"cmp"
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
		if b.WriteString("|\n"); n == 0 {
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

// detail shows all of one scenario. In a terminal every figure has its spread; on a page, the judged ones.
func (r *result) detail(terminal bool) string {
	t := table{{"server"}}
	for _, row := range r.Rows {
		t = append(t, []string{row.title()})
	}
	for _, m := range metrics {
		if slices.ContainsFunc(r.Rows, func(row row) bool { _, ok := row.Stats[m.key]; return ok }) {
			t[0] = append(t[0], r.label(m.key))
			for i, row := range r.Rows {
				t[i+1] = append(t[i+1], row.cell(m.key, terminal && m.key != allocs || slices.Contains(r.Judged, m.key)))
			}
		}
	}
	text := fmt.Sprintf("`%s`: %s. Target: %s.\n\n%s\n", r.Name, r.About, r.Target, t.markdown(terminal))
	for _, q := range r.Ratios {
		var parts []string
		if q.ToPeer > 0 {
			parts = append(parts, fmt.Sprintf("%s as good as %s (ahead in %s)", times(q.ToPeer), q.Peer, q.score()))
		}
		for _, rival := range r.Rivals {
			if by := q.ToRivals[rival]; by > 0 {
				parts = append(parts, fmt.Sprintf("%s as good as %s", times(by), rival))
			}
		}
		if q.ToOther > 0 {
			parts = append(parts, times(q.ToOther)+" as good as in the other checkout")
		}
		if q.ToFloor > 0 {
			parts = append(parts, fmt.Sprintf("%.2f of the floor", q.ToFloor))
		}
		if q.Overhead != 0 {
			parts = append(parts, fmt.Sprintf("%.2f of %s's overhead", q.Overhead, q.Peer))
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
	return text
}

// summary has a line for each ratio that keep accepts.
func summary(set []result, keep func(result, ratio) bool) table {
	t := table{{"work", "scenario", "measure", "wharf", "best Go peer", "against it", "rounds ahead", "against the floor", "against the other checkout"}}
	var anyOther bool
	for _, r := range set {
		for _, q := range r.Ratios {
			if !keep(r, q) {
				continue
			}
			name, best := r.Name, ""
			if q.Server != "wharf" {
				name += " (" + q.Server + ")"
			}
			if q.Peer != "" {
				best = r.row(q.Peer).cell(q.Metric, false) + " " + r.row(q.Peer).title()
			}
			t = append(t, []string{r.Title, name, r.label(q.Metric), r.row(q.Server).cell(q.Metric, true), best,
				times(q.ToPeer), q.score(), times(q.ToFloor), times(q.ToOther)})
			anyOther = anyOther || q.ToOther > 0
		}
	}
	if !anyOther {
		for i, cells := range t {
			t[i] = cells[:len(cells)-1]
		}
	}
	return t
}

func headline(r result, q ratio) bool { return q.Metric == r.Judged[0] }

// lost counts rounds, since a figure of zero has no ratio.
func lost(_ result, q ratio) bool { return 2*q.Ahead < q.Rounds }

func (q ratio) score() string {
	if q.Rounds == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", q.Ahead, q.Rounds)
}

func (r *result) median(server, metric string) float64 { return r.row(server).Stats[metric].Median }

func (r *result) row(name string) row {
	if i := slices.IndexFunc(r.Rows, func(row row) bool { return row.Name == name }); i >= 0 {
		return r.Rows[i]
	}
	return row{}
}

// across adds a column for each server in set, and a line of its cells for each scenario.
func across(set []result, heading []string, lead func(result) []string, cell func(result, row) string) table {
	var servers []row
	for _, r := range set {
		for _, sv := range r.Rows {
			findOrAdd(&servers, sv, func(seen row) bool { return seen.Name == sv.Name })
		}
	}
	t := table{heading}
	for _, r := range set {
		t = append(t, lead(r))
	}
	for _, sv := range servers {
		t[0] = append(t[0], sv.title())
		for i, r := range set {
			t[i+1] = append(t[i+1], cell(r, r.row(sv.Name)))
		}
	}
	return t
}

// matrix shows one metric for every server; by default, each scenario's headline.
func matrix(set []result, metric string) table {
	return across(set, []string{"scenario", "measure"},
		func(r result) []string { return []string{r.Name, r.label(cmp.Or(metric, r.Judged[0]))} },
		func(r result, sv row) string { return sv.cell(cmp.Or(metric, r.Judged[0]), false) })
}

// scaling shows how CPU per unit grows from a scenario to the one ten times its size.
func scaling(set []result) table {
	byName := map[string]result{}
	for _, r := range set {
		byName[r.Name] = r
	}
	large := slices.DeleteFunc(slices.Clone(set), func(r result) bool { return byName[r.TenTimes].Name == "" })
	return across(large, []string{"growth of CPU per unit"},
		func(r result) []string { return []string{r.TenTimes + " → " + r.Name} },
		func(r result, sv row) string {
			small := byName[r.TenTimes]
			return times(advantage(cpu, small.median(sv.Name, cpu), sv.Stats[cpu].Median))
		})
}

func (all *results) setting() string {
	var versions []string
	for _, name := range slices.Sorted(maps.Keys(all.Versions)) {
		versions = append(versions, name+" "+all.Versions[name])
	}
	return fmt.Sprintf("Machine: %s.\nVersions: %s.\n", all.Machine, strings.Join(versions, ", "))
}

const legend = "Figures are medians, ± half the range of the rounds. A ratio is the median of the rounds' own, and above 1× wharf is the better. † Handlers must not block.\n"
