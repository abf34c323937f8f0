//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

// figure is the highest value that one measurement has had.
type figure struct {
	name, unit   string
	value, limit float64
	timing       bool // a busy machine can spoil it
}

type report struct {
	figures []figure
}

func (r *report) record(f figure) {
	if i := slices.IndexFunc(r.figures, func(old figure) bool { return old.name == f.name }); i >= 0 {
		r.figures[i].value = max(r.figures[i].value, f.value)
	} else {
		r.figures = append(r.figures, f)
	}
}

func (r *report) atMost(name string, value, limit float64, unit string) {
	r.record(figure{name: name, unit: unit, value: value, limit: limit})
}

func (r *report) none(name string, count int) { r.atMost(name, float64(count), 0, "") }

func (r *report) note(name string, value float64, unit string) {
	r.atMost(name, value, math.Inf(1), unit)
}

func (r *report) within(name string, took, limit time.Duration) {
	r.record(figure{name: name, unit: "ms", value: took.Seconds() * 1000, limit: limit.Seconds() * 1000, timing: true})
}

// print returns an error if a figure that is enforced is over its limit.
func (r *report) print(w io.Writer, strict bool) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\tFIGURE\tWORST\tLIMIT")
	passed, failed := 0, 0
	for _, f := range r.figures {
		verdict, limit := "pass", fmt.Sprint(f.limit, " ", f.unit)
		switch {
		case math.IsInf(f.limit, 1):
			verdict, limit = "", ""
		case f.value <= f.limit:
			passed++
		case f.timing && !strict:
			verdict, limit = "slow", limit+", enforced with -strict"
		default:
			verdict = "FAIL"
			failed++
		}
		fmt.Fprintf(table, "%s\t%s\t%.10g %s\t%s\n", verdict, f.name, math.Round(f.value*10)/10, f.unit, limit)
	}
	fmt.Fprintf(table, "soak: %d passed, %d failed\n", passed, failed)
	if err := table.Flush(); err != nil || failed == 0 {
		return err
	}
	return fmt.Errorf("%d figure(s) over the limit", failed)
}

func mib(bytes int64) float64 { return float64(bytes) / (1 << 20) }
