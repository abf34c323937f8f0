package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSummarizeGivesMedianAndRange(t *testing.T) {
	assert.Equal(t, stat{Median: 2, Min: 1, Max: 9}, summarize([]float64{9, 1, 2}))
	assert.Equal(t, stat{Median: 3, Min: 1, Max: 9}, summarize([]float64{4, 9, 1, 2}))
}

func TestFiguresHaveThreeDigits(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.0123: "0.012", 5: "5.00", 99.96: "100", 1234: "1234",
		12345: "12.3k", 999999: "1.00M", -56.78: "-56.8"} {
		assert.Equal(t, want, figure(v))
	}
}

func example() result {
	r := result{Name: "echo/256", Title: "echo", Unit: "request", Judged: []string{rate, cpu}, Rows: []row{
		{Name: "wharf", Role: subject, samples: []sample{{rate: 120, cpu: 10}}},
		{Name: "quick", Role: peer, samples: []sample{{rate: 100, cpu: 12}}},
		{Name: "frugal", Role: peer, samples: []sample{{rate: 80, cpu: 8}}},
		{Name: "broken", Role: peer, samples: []sample{{rate: 999, cpu: 1}}},
		{Name: "in C", Role: outside, samples: []sample{{rate: 500, cpu: 2}}},
		{Name: "floor", Role: limit, samples: []sample{{rate: 150, cpu: 4}}},
	}}
	r.Rows[3].fail(errors.New("wrong bytes"))
	r.conclude()
	return r
}

func TestRatiosAreToTheBestGoPeerThatDidNotFail(t *testing.T) {
	assert.Equal(t, []ratio{
		{Server: "wharf", Metric: rate, Peer: "quick", ToPeer: 1.2, Low: 1.2, High: 1.2, Ahead: 1, Rounds: 1, ToFloor: 0.8},
		{Server: "wharf", Metric: cpu, Peer: "frugal", ToPeer: 0.8, Low: 0.8, High: 0.8, Rounds: 1, ToFloor: 0.4, Overhead: 1.5},
	}, example().Ratios)
}

func TestAMachineThatChangesSpeedFavoursNobody(t *testing.T) {
	// The machine doubles its speed in the second round, between the two servers' turns.
	r := result{Judged: []string{rate}, Rows: []row{
		{Name: "wharf", Role: subject, samples: []sample{{rate: 90}, {rate: 180}, {rate: 180}}},
		{Name: "peer", Role: peer, samples: []sample{{rate: 100}, {rate: 100}, {rate: 200}}},
	}}
	r.conclude()
	assert.Equal(t, []ratio{{Server: "wharf", Metric: rate, Peer: "peer", ToPeer: 0.9, Low: 0.9, High: 1.8, Ahead: 1, Rounds: 3}}, r.Ratios)
	assert.Equal(t, "**0.90× behind** (0.90 to 1.80)", r.Ratios[0].verdict())
}

func TestEveryScalingPairExists(t *testing.T) {
	units := map[string]string{}
	for _, sc := range scenarios() {
		require.NotContains(t, units, sc.name)
		if units[sc.name] = sc.unit; sc.tenTimes != "" {
			require.Contains(t, units, sc.tenTimes)
			assert.Equal(t, units[sc.tenTimes], sc.unit)
		}
	}
}

func TestEveryScenarioHasATitleOfItsOwn(t *testing.T) {
	taken := map[string]string{}
	for _, sc := range scenarios() {
		assert.NotEmpty(t, sc.title, sc.name)
		assert.Empty(t, taken[sc.title], "has the same title as %s", sc.name)
		taken[sc.title] = sc.name
	}
}

func TestReportRewritesOnlyWhatIsBetweenMarkers(t *testing.T) {
	all, dir := results{Scenarios: []result{example()}}, t.TempDir()
	page := filepath.Join(dir, "page.md")
	render := func(text string) (string, error) {
		require.NoError(t, os.WriteFile(page, []byte(text), 0o600))
		failed := all.report(page, filepath.Join(dir, "charts"))
		got, err := os.ReadFile(page)
		require.NoError(t, err)
		return string(got), failed
	}
	got, err := render("A\n<!-- bench summary -->\nstale\n<!-- /bench -->\nB\n<!-- bench chart echo/.* -->\n<!-- /bench -->\nC\n")
	require.NoError(t, err)
	assert.Equal(t, `A
<!-- bench summary -->
| work | scenario | measure | wharf | best peer | ratio | against others |
|---|---|---|---|---|---|---|
| echo | echo/256 | req/s | 120 | 100 quick † | 1.20× | 0.80× the floor |
|  |  | CPU µs/req | 10.0 | 8.00 frugal † | **0.80× behind** | 0.40× the floor, 1.50 of frugal's overhead |
<!-- /bench -->
B
<!-- bench chart echo/.* -->
![echo: req/s](charts/echo-256-rate.svg)
<!-- /bench -->
C
`, got)
	assert.FileExists(t, filepath.Join(dir, "charts/echo-256-rate.svg"))

	for text, want := range map[string]string{
		"<!-- bench summary -->\nprose\n<!-- bench summary --><!-- /bench -->": "closes it",
		"<!-- bench summary udp --><!-- /bench -->":                            "no saved scenario",
		"<!-- bench pie --><!-- /bench -->":                                    "unknown kind",
	} {
		got, err = render(text)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, text, got)
	}
}

func TestEveryServiceAnswersOnEveryTransport(t *testing.T) {
	const services = `^((rpc|mux|relay)/(1|16-tls|200-ws)|workers/16|do/16|broker/.*|udp/workers)$`
	var out strings.Builder
	require.NoError(t, execute([]string{"-rounds", "1", "-time", "1ms", "-run", services}, &out))
	assert.Equal(t, 14, strings.Count(out.String(), "Target: "))
	assert.NotContains(t, out.String(), "failed")
}

func TestTheRateAtEachGOMAXPROCSIsOneTable(t *testing.T) {
	var out strings.Builder
	require.NoError(t, execute(strings.Fields("-rounds 1 -time 1ms -run ^cores/[12]$"), &out))
	assert.Regexp(t, `\| cores/1 +\| req/s( +\| [0-9.kM]+){3} +\|`, out.String())
	assert.NotContains(t, out.String(), "failed")
}

func TestAgainstBuildsOnTheOtherCheckoutsLibrary(t *testing.T) {
	run := func(other string) string {
		var out strings.Builder
		args := strings.Fields("-rounds 1 -time 1ms -servers ^wharf$ -run ^(rpc/1|echo/256)$ -sets 2 -against")
		require.NoError(t, execute(append(args, other), &out))
		return out.String()
	}
	out := run(root)
	assert.Contains(t, out, "× the other checkout")
	assert.Contains(t, out, "echo/256 (wharf-sets-2)")
	assert.NotContains(t, out, "failed")

	empty := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(empty, "go.mod"), []byte("module github.com/wharf/wharf\n"), 0o600))
	t.Setenv("GOPROXY", "off")
	assert.Equal(t, 2, strings.Count(run(empty), "wharf@other failed"))
}

func TestRunsMergeIntoOneFileAndOutliveAFailedServer(t *testing.T) {
	file := filepath.Join(t.TempDir(), "results.json")
	for _, name := range []string{"echo/256", "churn", "echo/256"} {
		args := "-rounds 1 -time 20ms -servers ^(wharf|net|floor)$ -floor false -run ^" + name + "$ -json"
		require.NoError(t, execute(append(strings.Fields(args), file), io.Discard))
	}
	var saved results
	require.NoError(t, saved.read(file))
	require.Len(t, saved.Scenarios, 2)
	for _, r := range saved.Scenarios {
		for _, metric := range []string{rate, cpu, peak} {
			assert.Positive(t, r.row("wharf").Stats[metric].Median, "%s: %s", r.Name, metric)
		}
		assert.Contains(t, r.row("net").Stats, allocs)
		assert.Contains(t, r.row("floor").Error, "exit status 1")
		assert.Equal(t, "net", r.Ratios[0].Peer)
	}
}
