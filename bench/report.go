package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// report rewrites what stands between each <!-- bench KIND [SCENARIOS] --> in a page and
// the next <!-- /bench -->.
func (all *results) report(page string) error {
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	block := regexp.MustCompile(`(?s)(<!-- bench (\w[^\n]*?) -->).*?(<!-- /bench -->|\z)`)
	if !block.Match(old) {
		return fmt.Errorf("%s has no <!-- bench KIND --> marker", page)
	}
	fresh := block.ReplaceAllStringFunc(string(old), func(whole string) string {
		m := block.FindStringSubmatch(whole)
		body, failed := all.render(strings.Fields(m[2]))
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

func (all *results) render(words []string) (string, error) {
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
	default:
		return "", fmt.Errorf("unknown kind %q: want machine, summary, brief or matrix", kind)
	}
}

// pick returns the saved scenarios that each pattern matches in turn, or all if there is no pattern.
// One that was not measured is left out, but a pattern that fits none of the suite's is a mistake.
func (all *results) pick(patterns []string) (set []result, err error) {
	if len(patterns) == 0 {
		return all.Scenarios, nil
	}
	for _, text := range patterns {
		if text == "worst" {
			set = all.withWorst(set)
			continue
		}
		pattern, err := regexp.Compile("^(" + text + ")$")
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(scenarios(), func(sc scenario) bool { return pattern.MatchString(sc.name) }) {
			return nil, fmt.Errorf("no scenario matches %s", text)
		}
		for _, r := range all.Scenarios {
			if pattern.MatchString(r.Name) {
				set = append(set, r)
			}
		}
	}
	return set, nil
}

// withWorst ends set with the scenario that is furthest behind in its headline.
func (all *results) withWorst(set []result) []result {
	losses := slices.DeleteFunc(slices.Clone(all.Scenarios), func(r result) bool {
		return len(r.Ratios) == 0 || !r.Ratios[0].lost() || r.Ratios[0].ToPeer == 0
	})
	if len(losses) == 0 {
		return set
	}
	worst := slices.MinFunc(losses, func(a, b result) int { return cmp.Compare(a.Ratios[0].ToPeer, b.Ratios[0].ToPeer) })
	worst.Title = "the worst loss: " + worst.Title
	return append(slices.DeleteFunc(set, func(r result) bool { return r.Name == worst.Name }), worst)
}
