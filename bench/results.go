package main

import (
	"cmp"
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
	Title    string   `json:"title"`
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

// ratio compares wharf with others by one metric. Above 1, wharf is the better. Each figure is
// the median of the rounds' own ratios, so a machine whose speed drifts favours nobody.
type ratio struct {
	Server   string             `json:"server"`
	Metric   string             `json:"metric"`
	Peer     string             `json:"best_peer,omitempty"`
	ToPeer   float64            `json:"to_best_peer,omitempty"`
	Low      float64            `json:"low,omitempty"` // the range of the rounds' ratios to it
	High     float64            `json:"high,omitempty"`
	Ahead    int                `json:"rounds_ahead"` // of the best peer, or level with it
	Rounds   int                `json:"rounds"`
	ToRivals map[string]float64 `json:"to_rivals,omitempty"`
	ToOther  float64            `json:"-"` // to the same server in another checkout
	ToFloor  float64            `json:"to_floor,omitempty"`
	Overhead float64            `json:"overhead,omitempty"` // wharf's CPU above the floor's, as a share of the best peer's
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

// against is the median of r's advantage, over the rounds that both ran in.
func (r row) against(other row, metric string) float64 { return r.advantages(other, metric).Median }

func (r row) advantages(other row, metric string) stat {
	ratios := make([]float64, min(len(r.samples), len(other.samples)))
	for round := range ratios {
		ratios[round] = advantage(metric, r.samples[round][metric], other.samples[round][metric])
	}
	return summarize(ratios)
}

// measured returns the servers of a role that have figures for a metric.
func (r *result) measured(of role, metric string) []row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row row) bool {
		_, ok := row.Stats[metric]
		return !ok || row.Role != of
	})
}

// compare takes for the best peer the one that own does worst against.
func (r *result) compare(own row, metric string) ratio {
	q := ratio{Server: own.Name, Metric: metric}
	peers, floors := r.measured(peer, metric), r.measured(limit, metric)
	if len(floors) > 0 {
		q.ToFloor = own.against(floors[0], metric)
	}
	if other := r.row(own.Name + otherSuffix); len(other.samples) > 0 {
		q.ToOther = own.against(other, metric)
	}
	if len(peers) == 0 { // Some work has no peer in Go, and its target names a server in another language.
		peers = slices.DeleteFunc(r.measured(outside, metric), func(row row) bool { return !slices.Contains(r.Rivals, row.Name) })
	}
	if len(peers) == 0 {
		return q
	}
	best := slices.MinFunc(peers, func(a, b row) int { return cmp.Compare(own.against(a, metric), own.against(b, metric)) })
	by := own.advantages(best, metric)
	q.Peer, q.ToPeer, q.Low, q.High, q.Rounds = best.Name, by.Median, by.Min, by.Max, min(len(own.samples), len(best.samples))
	for round := range q.Rounds {
		if a, b := own.samples[round][metric], best.samples[round][metric]; a == b || a > b == higherIsBetter(metric) {
			q.Ahead++
		}
	}
	for _, rival := range append(peers, r.measured(outside, metric)...) {
		if slices.Contains(r.Rivals, rival.Name) && rival.Name != q.Peer {
			if q.ToRivals == nil {
				q.ToRivals = map[string]float64{}
			}
			q.ToRivals[rival.Name] = own.against(rival, metric)
		}
	}
	if metric == cpu && len(floors) > 0 && best.against(floors[0], cpu) < 1 {
		// In units of the floor, since one round's two differences may both be near zero.
		q.Overhead = (1/q.ToFloor - 1) / (1/best.against(floors[0], cpu) - 1)
	}
	return q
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
			if _, ok := row.Stats[metric]; ok && row.Role == subject {
				r.Ratios = append(r.Ratios, r.compare(row, metric))
			}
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
