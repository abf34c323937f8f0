package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/wharf/wharf/bench/load"
)

// tools are the outside programs: how each tells its version, and where to get it.
var tools = map[string]struct{ versionFlag, source string }{
	"wrk":             {"--version", "apt install wrk"},
	"h2load":          {"--version", "apt install nghttp2-client"},
	"tcpkali":         {"--version", "build it from https://github.com/satori-com/tcpkali"},
	"redis-benchmark": {"--version", "apt install redis-tools"},
	"redis-server":    {"--version", "apt install redis-server"},
	"nats-server":     {"-v", "apt install nats-server, which puts it in /usr/sbin"},
	"nutcracker":      {"-V", "apt install nutcracker, which puts it in /usr/sbin"},
}

var errMissing = errors.New("is not on the PATH")

// need checks that a tool is there, and notes its version.
func (s *suite) need(tool string) error {
	if _, err := exec.LookPath(tool); err != nil {
		return fmt.Errorf("%s %w (to get it: %s)", tool, errMissing, tools[tool].source)
	}
	if s.results.Versions[tool] == "" {
		out, _ := exec.Command(tool, tools[tool].versionFlag).CombinedOutput() // wrk exits 1 after telling
		s.results.Versions[tool] = regexp.MustCompile(`\d+(\.\d+)+`).FindString(string(out))
	}
	return nil
}

// command prepares a tool that ends with the suite, or when it has taken far too long.
func (s *suite) command(name string, args ...string) (*exec.Cmd, *bytes.Buffer, func()) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second+100*s.duration)
	cmd, out := exec.CommandContext(ctx, name, args...), new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = out, out, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd, out, cancel
}

// output runs a tool to its end. If there is a during, the tool is interrupted when that returns.
func (s *suite) output(during func(), name string, args ...string) (string, error) {
	cmd, out, cancel := s.command(name, args...)
	defer cancel()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	if during != nil {
		during()
		_ = cmd.Process.Signal(os.Interrupt) // if it has ended, Wait tells how
	}
	if err := cmd.Wait(); err != nil && (during == nil || cmd.ProcessState.Exited()) {
		return "", fmt.Errorf("%s: %w: %s", name, err, gist(out.String()))
	}
	return out.String(), nil
}

// numbers returns what the groups of pattern match in a tool's output.
func numbers(out, pattern string) ([]float64, error) {
	match := regexp.MustCompile(pattern).FindStringSubmatch(out)
	if match == nil {
		return nil, fmt.Errorf("nothing like %#q in %q", pattern, out)
	}
	values := make([]float64, len(match)-1)
	for i := range values {
		var err error
		if values[i], err = strconv.ParseFloat(match[i+1], 64); err != nil {
			return nil, err
		}
	}
	return values, nil
}

const wrkScript = `
function done(summary, latency)
  local e = summary.errors
  print("result", summary.requests, summary.duration, e.connect + e.read + e.write + e.status + e.timeout,
    latency:percentile(50), latency:percentile(99))
end
`

// wrk checks statuses only, so the suite first checks the reply itself. It takes whole seconds
// only, so the suite interrupts it.
func wrk(hello load.Shape) driver {
	return func(t *trial) error {
		if _, err := t.clients.Churn(0, hello); err != nil {
			return err
		}
		return t.metered(func() (float64, error) {
			out, err := t.output(func() { time.Sleep(t.duration + 20*time.Millisecond) }, "wrk", "-t1", "-c128",
				fmt.Sprintf("-d%.0fs", t.duration.Seconds()+2), "-s", filepath.Join(t.dir, "wrk.lua"),
				"http://"+t.target.Addr+"/plaintext")
			if err != nil {
				return 0, err
			}
			v, err := numbers(out, `result`+strings.Repeat(`\s+(\S+)`, 5))
			if err != nil {
				return 0, err
			}
			if v[2] > 0 {
				return 0, fmt.Errorf("wrk counted %.0f errors", v[2])
			}
			t.sample[rate] = v[0] / v[1] * 1e6
			t.sample[p50], t.sample[p99] = v[3], v[4]
			return v[0], nil
		})
	}
}

// redisBenchmark takes a count, not a time: this one lasts about -time at 60,000 batches a second.
func redisBenchmark(check load.Shape, depth int) driver {
	return func(t *trial) error {
		if _, err := t.clients.Churn(0, check); err != nil {
			return err
		}
		n := depth * max(int(30000*t.duration.Seconds()), 1000)
		host, port, _ := strings.Cut(t.target.Addr, ":")
		return t.metered(func() (float64, error) {
			out, err := t.output(nil, "redis-benchmark", "-h", host, "-p", port, "-t", "set,get", "--csv",
				"-P", strconv.Itoa(depth), "-n", strconv.Itoa(n))
			if err != nil {
				return 0, err
			}
			const row = `","([\d.]+)","[^"]*","[^"]*","([\d.]+)","[^"]*","([\d.]+)"` // rate, p50, p99
			v, err := numbers(out, `(?s)"SET`+row+`.*"GET`+row)
			if err != nil {
				return 0, err
			}
			t.sample[rate], t.sample[p50], t.sample[p99] = 2/(1/v[0]+1/v[3]), (v[1]+v[4])/2*1000, max(v[2], v[5])*1000
			return 2 * float64(n), nil
		})
	}
}

// tcpkali holds back its flood until all have connected: once its worker is busy it loses count,
// and opens thousands. Its first second goes mostly into filling socket buffers, so a run takes three.
func tcpkali(conns int) driver {
	return func(t *trial) error {
		return t.metered(func() (float64, error) {
			out, err := t.output(nil, "tcpkali", "--workers", "1", "-c", strconv.Itoa(conns), "--connect-rate", "1000", "--delay-send", "150ms",
				"-m", string(load.Text(512)), "-T", fmt.Sprintf("%.3fs", max(t.duration.Seconds(), 3)), t.target.Addr)
			if err != nil {
				return 0, err
			}
			v, err := numbers(out, `(?s)received:[^(]*\((\d+) bytes.*Test duration: ([\d.]+)`)
			if err != nil {
				return 0, err
			}
			t.sample[rate] = v[0] / (1 << 20) / v[1]
			return v[0] / (1 << 20), nil
		})
	}
}
