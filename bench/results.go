package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// The metrics, by their keys in a saved file.
const (
	rate     = "rate"
	slowRate = "slow_rate"
	inTime   = "in_time"
	cpu      = "cpu_us"
	p50      = "p50_us"
	p99      = "p99_us"
	allocs   = "allocs"
	perConn  = "bytes_per_conn"
	growth   = "growth_kib"
	peak     = "peak_mib"
)

// metrics is in the order of a table's columns. In a label, # stands for the scenario's unit.
var metrics = []struct{ key, label string }{
	{rate, "#/s"}, {slowRate, "slow #/s"}, {inTime, "replies/s in time"}, {cpu, "CPU µs/#"}, {p50, "p50 µs"}, {p99, "p99 µs"},
	{allocs, "allocs/#"}, {perConn, "B/connection"}, {growth, "growth KiB"}, {peak, "peak MiB"},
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
	Name    string   `json:"scenario"`
	Title   string   `json:"title"`
	Unit    string   `json:"unit"`
	Judged  []string `json:"judged"`
	Rounds  int      `json:"rounds"`
	Seconds float64  `json:"seconds"`
	Pinned  bool     `json:"pinned"`
	Procs   int      `json:"procs,omitempty"`
	Commit  string   `json:"commit,omitempty"`
	Before  string   `json:"before,omitempty"` // the other checkout's commit
	Rows    []row    `json:"servers"`
	Ratios  []ratio  `json:"ratios,omitempty"`
	notes   []string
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
		r.Error = absolutePath.ReplaceAllString(err.Error(), "${1}…/")
		r.samples = nil
	}
}

// absolutePath matches the folders of a path, which mean nothing to the reader of a saved file.
var absolutePath = regexp.MustCompile(`(^|[\s"'=(])/(?:[^\s/]+/)+`)

type stat struct {
	Median float64 `json:"median"`
	Min    float64 `json:"min"`
	Max    float64 `json:"max"`
}

func summarize(values []float64) stat {
	v := slices.Sorted(slices.Values(values))
	return stat{rounded((v[(len(v)-1)/2] + v[len(v)/2]) / 2), rounded(v[0]), rounded(v[len(v)-1])}
}

// rounded keeps four digits. The rest are noise, and would fill a saved file.
func rounded(v float64) float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 4, 64), 64) // it reads all that FormatFloat writes
	return v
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
	ToRivals map[string]float64 `json:"to_rivals,omitempty"` // to the other peers
	ToOther  float64            `json:"to_before,omitempty"` // to the same server in another checkout
	ToFloor  float64            `json:"to_floor,omitempty"`
}

func higherIsBetter(metric string) bool {
	return metric == rate || metric == slowRate || metric == inTime
}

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
	for _, rival := range peers {
		if rival.Name != q.Peer {
			if q.ToRivals == nil {
				q.ToRivals = map[string]float64{}
			}
			q.ToRivals[rival.Name] = own.against(rival, metric)
		}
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

// save gives each scenario a line, and replaces the file in one step.
func (all *results) save(path string) error {
	text, err := json.Marshal(all)
	if err != nil {
		return err
	}
	text = bytes.ReplaceAll(text, []byte(`{"scenario":`), []byte("\n"+`{"scenario":`))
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
