package main

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
)

// report rewrites what stands between each <!-- bench KIND [SCENARIOS] --> in a page and
// the next <!-- /bench -->. Charts go in the folder charts.
func (all *results) report(page, charts string) error {
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	link, err := filepath.Rel(filepath.Dir(page), charts)
	if err != nil {
		return err
	}
	block := regexp.MustCompile(`(?s)(<!-- bench (\w[^\n]*?) -->).*?(<!-- /bench -->|\z)`)
	if !block.Match(old) {
		return fmt.Errorf("%s has no <!-- bench KIND --> marker", page)
	}
	fresh := block.ReplaceAllStringFunc(string(old), func(whole string) string {
		m := block.FindStringSubmatch(whole)
		body, failed := all.render(strings.Fields(m[2]), charts, link)
		if m[3] == "" || strings.Count(whole, "<!-- bench ") > 1 {
			failed = errors.New("no <!-- /bench --> closes it")
		}
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %s: %w", page, m[1], failed))
		}
		return m[1] + "\n" + strings.TrimSpace(body) + "\n" + m[3]
	})
	if err != nil {
		return err
	}
	return os.WriteFile(page, []byte(fresh), 0o644)
}

func (all *results) render(words []string, charts, link string) (string, error) {
	set, err := all.pick(words[1:])
	if err != nil {
		return "", err
	}
	switch kind := words[0]; kind {
	case "machine":
		return all.setting() + legend, nil
	case "summary":
		return summary(set).markdown(false), nil
	case "brief":
		return brief(set).markdown(false), nil
	case "matrix":
		return matrix(set).markdown(false), nil
	case "scaling":
		return scaling(set).markdown(false), nil
	case "chart":
		var images []string
		for _, r := range set {
			name := fileName(r.Name+"-"+r.Judged[0]) + ".svg"
			err = errors.Join(err, r.chart(r.Judged[0], filepath.Join(charts, name)))
			images = append(images, fmt.Sprintf("![%s: %s](%s/%s)", r.Title, r.label(r.Judged[0]), link, name))
		}
		return strings.Join(images, "\n"), err
	default:
		return "", fmt.Errorf("unknown kind %q: want machine, summary, brief, matrix, scaling or chart", kind)
	}
}

// pick returns the scenarios that each pattern matches in turn, or all if there is no pattern.
func (all *results) pick(patterns []string) (set []result, err error) {
	if len(patterns) == 0 {
		return all.Scenarios, nil
	}
	for _, text := range patterns {
		pattern, err := regexp.Compile("^(" + text + ")$")
		if err != nil {
			return nil, err
		}
		matches := slices.DeleteFunc(slices.Clone(all.Scenarios), func(r result) bool { return !pattern.MatchString(r.Name) })
		if len(matches) == 0 {
			return nil, fmt.Errorf("no saved scenario matches %s", text)
		}
		set = append(set, matches...)
	}
	return set, nil
}

// chart draws a bar for each server's median.
func (r *result) chart(metric, path string) error {
	colors := map[role]color.Color{subject: color.RGBA{0x1f, 0x6f, 0xb2, 0xff}, peer: color.Gray{0x99},
		limit: color.Gray{0xd5}, outside: color.Gray{0xd5}}
	p, better := plot.New(), "lower"
	if higherIsBetter(metric) {
		better = "higher"
	}
	p.Title.Text = fmt.Sprintf("%s\n%s, %s is better", r.About, r.label(metric), better)
	var names []string
	var values plotter.XYLabels
	for _, row := range slices.Backward(r.Rows) {
		s, ok := row.Stats[metric]
		if !ok {
			continue
		}
		bar, err := plotter.NewBarChart(plotter.Values{s.Median}, 14)
		if err != nil {
			return err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, float64(len(names)), colors[row.Role], 0
		p.Add(bar)
		values.XYs, values.Labels = append(values.XYs, plotter.XY{X: s.Median, Y: bar.XMin}), append(values.Labels, row.cell(metric, true))
		names = append(names, row.title())
	}
	if names == nil {
		return fmt.Errorf("%s has no figures for %s", r.Name, metric)
	}
	labels, err := plotter.NewLabels(values)
	if err != nil {
		return err
	}
	labels.Offset.X = 4
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.HideX()
	p.X.Max *= 1.05
	p.Y.Min, p.Y.Max = -0.6, float64(len(names))-0.4
	if err = os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return p.Save(440, vg.Length(50+20*len(names)), path)
}
