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
		{Name: "floor", Role: limit, samples: []sample{{rate: 150, cpu: 4}}},
	}}
	r.Rows[3].fail(errors.New("wrong bytes"))
	r.conclude()
	return r
}

func TestRatiosAreToTheBestPeerThatDidNotFail(t *testing.T) {
	assert.Equal(t, []ratio{
		{Server: "wharf", Metric: rate, Peer: "quick", ToPeer: 1.2, Low: 1.2, High: 1.2, Ahead: 1, Rounds: 1, ToFloor: 0.8,
			ToRivals: map[string]float64{"frugal": 1.5}},
		{Server: "wharf", Metric: cpu, Peer: "frugal", ToPeer: 0.8, Low: 0.8, High: 0.8, Rounds: 1, ToFloor: 0.4,
			ToRivals: map[string]float64{"quick": 1.2}},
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
		failed := all.report(page)
		got, err := os.ReadFile(page)
		require.NoError(t, err)
		return string(got), failed
	}
	got, err := render("A\n<!-- bench summary -->\nstale\n<!-- /bench -->\nB\n<!-- bench brief echo/.* overload -->\n<!-- /bench -->\nC\n")
	require.NoError(t, err)
	assert.Equal(t, `A
<!-- bench summary -->
| work | scenario | measure | wharf | best peer | ratio | against others |
|---|---|---|---|---|---|---|
| echo | echo/256 | req/s | 120 | 100 quick † | 1.20× | 1.50× frugal, 0.80× the floor |
|  |  | CPU µs/req | 10.0 | 8.00 frugal † | **0.80× behind** | 1.20× quick, 0.40× the floor |
<!-- /bench -->
B
<!-- bench brief echo/.* overload -->
| work | measure | wharf | best peer | ratio |
|---|---|---|---|---|
| echo | req/s | 120 | 100 quick † | 1.20× |
<!-- /bench -->
C
`, got)

	for text, want := range map[string]string{
		"<!-- bench summary -->\nprose\n<!-- bench summary --><!-- /bench -->": "closes it",
		"<!-- bench summary udp --><!-- /bench -->":                            "no scenario matches",
		"<!-- bench pie --><!-- /bench -->":                                    "unknown kind",
	} {
		got, err = render(text)
		assert.ErrorContains(t, err, want)
		assert.Equal(t, text, got)
	}
}

func TestTheWorstLossComesLastAndOnlyOnce(t *testing.T) {
	behind := func(name string, by float64) result {
		return result{Name: name, Title: name, Ratios: []ratio{{ToPeer: by, Rounds: 1}}}
	}
	all := results{Scenarios: []result{behind("unix", 0.9), behind("churn", 0.5), behind("proxy/stalled", 0), example()}}
	set, err := all.pick([]string{"churn", "echo/256", "worst"})
	require.NoError(t, err)
	require.Len(t, set, 2)
	assert.Equal(t, "the worst loss: churn", set[1].Title)
}

func TestASavedErrorNamesNoFolderOfTheMachine(t *testing.T) {
	var r row
	r.fail(errors.New("net/http: dial unix /tmp/bench-1/socket: refused"))
	assert.Equal(t, "net/http: dial unix …/socket: refused", r.Error)
}

func TestEveryScenarioGivesAFigureForEveryServer(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	file := filepath.Join(t.TempDir(), "results.json")
	require.NoError(t, execute([]string{"-rounds", "1", "-time", "1ms", "-json", file}, io.Discard))
	var saved results
	require.NoError(t, saved.read(file))
	assert.GreaterOrEqual(t, len(saved.Scenarios), len(scenarios())-1, "only tcpkali may be missing")
	for _, r := range saved.Scenarios {
		for _, row := range r.Rows {
			assert.Contains(t, row.Stats, r.Judged[0], "%s in %s: %s", row.Name, r.Name, row.Error)
		}
	}
}

// nats-server pings a client two seconds after it connects.
func TestPingsDoNotSpoilALongTrial(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	var out strings.Builder
	require.NoError(t, execute(strings.Fields("-rounds 1 -time 3s -servers nats-server -run ^nats/"), &out))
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
		args := strings.Fields("-rounds 1 -time 1ms -servers ^wharf$ -run ^(rpc/32|echo/256)$ -sets 2 -against")
		require.NoError(t, execute(append(args, other), &out))
		return out.String()
	}
	out := run(root)
	assert.Contains(t, out, "× before")
	assert.Contains(t, out, "echo/256 (wharf-sets-2)")
	assert.NotContains(t, out, "failed")

	empty := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(empty, "go.mod"), []byte("module github.com/wharf/wharf\n"), 0o600))
	t.Setenv("GOPROXY", "off")
	assert.Equal(t, 2, strings.Count(run(empty), "wharf@other is left out"))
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
