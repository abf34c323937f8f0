package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// The metrics, by their keys in a saved file.
const (
	rate     = "rate"
	slowRate = "slow_rate"
	cpu      = "cpu_us"
	p50      = "p50_us"
	p99      = "p99_us"
	p999     = "p999_us"
	allocs   = "allocs"
	syscalls = "syscalls"
	perConn  = "bytes_per_conn"
	idleCPU  = "idle_cpu_percent"
	wakeUps  = "idle_wakeups"
	growth   = "growth_kib"
	peak     = "peak_mib"
)

// metrics is in the order of a table's columns. In a label, # stands for the scenario's unit.
var metrics = []struct{ key, label string }{
	{rate, "#/s"}, {slowRate, "slow #/s"}, {cpu, "CPU µs/#"}, {p50, "p50 µs"}, {p99, "p99 µs"}, {p999, "p99.9 µs"},
	{allocs, "allocs/#"}, {syscalls, "syscalls/#"}, {perConn, "B/connection"}, {idleCPU, "idle CPU %"},
	{wakeUps, "wake-ups/s"}, {growth, "growth KiB"}, {peak, "peak MiB"},
}

// sample is one trial's figures, by metric.
type sample map[string]float64

// results is a saved file.
type results struct {
	Machine   string            `json:"machine"`
	Versions  map[string]string `json:"versions"`
	Scenarios []result          `json:"scenarios"`
}

// result is a scenario's figures, all from one run.
type result struct {
	Name     string   `json:"name"`
	About    string   `json:"about"`
	Target   string   `json:"target"`
	Unit     string   `json:"unit"`
	Judged   []string `json:"judged"`
	Rivals   []string `json:"rivals,omitempty"`
	TenTimes string   `json:"ten_times,omitempty"`
	Rounds   int      `json:"rounds"`
	Seconds  float64  `json:"seconds"`
	Pinned   bool     `json:"pinned"`
	Procs    int      `json:"procs,omitempty"`
	Commit   string   `json:"commit,omitempty"`
	Rows     []row    `json:"servers"`
	Ratios   []ratio  `json:"ratios,omitempty"`
}

// row is one server's figures, or why it has none.
type row struct {
	Name     string          `json:"name"`
	Role     role            `json:"role"`
	MayBlock bool            `json:"may_block"`
	Error    string          `json:"error,omitempty"`
	Stats    map[string]stat `json:"stats,omitempty"`
	samples  []sample
}

func (r *row) fail(err error) {
	if err != nil {
		r.Error, r.samples = err.Error(), nil
	}
}

type stat struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func summarize(values []float64) stat {
	v := slices.Sorted(slices.Values(values))
	return stat{(v[(len(v)-1)/2] + v[len(v)/2]) / 2, v[0], v[len(v)-1]}
}

// ratio compares one of wharf's medians with others. Above 1, wharf is the better.
type ratio struct {
	Server   string  `json:"server"`
	Metric   string  `json:"metric"`
	Peer     string  `json:"best_peer,omitempty"`
	ToPeer   float64 `json:"to_best_peer,omitempty"`
	ToFloor  float64 `json:"to_floor,omitempty"`
	Overhead float64 `json:"overhead,omitempty"` // wharf's CPU above the floor's, as a share of the best peer's
}

func higherIsBetter(metric string) bool { return metric == rate || metric == slowRate }

// advantage is how many times better a is than b, or 0 where that means nothing.
func advantage(metric string, a, b float64) float64 {
	if a <= 0 || b <= 0 {
		return 0
	}
	if higherIsBetter(metric) {
		return a / b
	}
	return b / a
}

// best returns the best server of a role by one metric.
func (r *result) best(of role, metric string) (name string, median float64) {
	for _, row := range r.Rows {
		s, ok := row.Stats[metric]
		if ok && row.Role == of && (name == "" || s.Median > median == higherIsBetter(metric)) {
			name, median = row.Name, s.Median
		}
	}
	return name, median
}

// conclude turns the samples into statistics and ratios.
func (r *result) conclude() {
	for i, row := range r.Rows {
		values := map[string][]float64{}
		for _, sample := range row.samples {
			for metric, v := range sample {
				values[metric] = append(values[metric], v)
			}
		}
		r.Rows[i].Stats = map[string]stat{}
		for metric, v := range values {
			r.Rows[i].Stats[metric] = summarize(v)
		}
	}
	for _, row := range r.Rows {
		for _, metric := range r.Judged {
			own, ok := row.Stats[metric]
			if !ok || row.Role != subject {
				continue
			}
			name, best := r.best(peer, metric)
			_, least := r.best(limit, metric)
			q := ratio{row.Name, metric, name, advantage(metric, own.Median, best), advantage(metric, own.Median, least), 0}
			if metric == cpu && least > 0 && best > least {
				q.Overhead = (own.Median - least) / (best - least)
			}
			r.Ratios = append(r.Ratios, q)
		}
	}
}

// findOrAdd returns the element that matches, appending fresh if none does.
func findOrAdd[T any](list *[]T, fresh T, matches func(T) bool) *T {
	i := slices.IndexFunc(*list, matches)
	if i < 0 {
		i, *list = len(*list), append(*list, fresh)
	}
	return &(*list)[i]
}

// merge replaces a scenario whole, since only figures from one run can be compared.
func (all *results) merge(r result) {
	*findOrAdd(&all.Scenarios, r, func(old result) bool { return old.Name == r.Name }) = r
}

func (all *results) read(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err = json.Unmarshal(text, all); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (all *results) save(path string) error {
	text, err := json.MarshalIndent(all, "", " ")
	if err != nil {
		return err
	}
	if err = os.WriteFile(path+".new", append(text, '\n'), 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// machine describes this computer, leaving out what it cannot learn.
func machine() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if m := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); m != nil {
		model = string(m[1])
	}
	text := fmt.Sprintf("%s, %d cores", model, runtime.NumCPU())
	if kib, err := procField("/proc/meminfo", "MemTotal"); err == nil {
		text += fmt.Sprintf(", %.0f GiB", kib/(1<<20))
	}
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		text += ", Linux " + unix.ByteSliceToString(name.Release[:])
	}
	return text
}
