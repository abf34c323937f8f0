//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process is the server as its parent sees it.
type process struct {
	greeting
	cmd     *exec.Cmd
	dir     string
	ask     io.Writer
	answers *json.Decoder
	log     lineCounter
	err     error // the first failure to observe it, which spoils every later figure
}

type lineCounter struct{ lines atomic.Int64 }

func (c *lineCounter) Write(p []byte) (int, error) {
	c.lines.Add(int64(bytes.Count(p, []byte("\n"))))
	return os.Stderr.Write(p)
}

// selfCommand runs this program again, in a network namespace if one is named.
func selfCommand(namespace string, args []string) (*exec.Cmd, error) {
	self, err := os.Executable()
	cmd := exec.Command(self, args...)
	if namespace != "" {
		cmd = exec.Command("ip", append([]string{"netns", "exec", namespace, self}, args...)...)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd, err
}

func startServer(o options) (p *process, err error) {
	p = new(process)
	if p.dir, err = os.MkdirTemp("", "wharf-soak"); err != nil {
		return nil, err
	}
	if err := p.start(o); err != nil {
		p.discard()
		return nil, fmt.Errorf("starting the server: %w", err)
	}
	return p, nil
}

func (p *process) start(o options) (err error) {
	if p.cmd, err = selfCommand(o.namespace, append(o.args(roleServer), "-dir", p.dir)); err != nil {
		return err
	}
	p.cmd.Stderr = &p.log
	if p.ask, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	out, err := p.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	p.answers = json.NewDecoder(out)
	return p.answers.Decode(&p.greeting)
}

// discard ends the server if it still runs, and removes its folder.
func (p *process) discard() {
	if p.cmd != nil && p.cmd.Process != nil && p.cmd.Process.Kill() == nil {
		if err := p.cmd.Wait(); p.err != nil {
			slog.Error("the server has ended", "how", err) // A signal would leave no other trace.
		}
	}
	_ = os.RemoveAll(p.dir)
}

func (p *process) observed(err error) {
	if err != nil {
		p.err = cmp.Or(p.err, fmt.Errorf("observing the server: %w", err))
	}
}

func (p *process) signal(s os.Signal) { p.observed(p.cmd.Process.Signal(s)) }

// wait returns how the server exited. One that hangs is made to print its stacks.
func (p *process) wait() error {
	defer p.watchdog().Stop()
	return p.cmd.Wait()
}

func (p *process) watchdog() *time.Timer {
	return time.AfterFunc(stuckAfter, func() { _ = p.cmd.Process.Signal(syscall.SIGQUIT) })
}

func (p *process) status() (s status) {
	defer p.watchdog().Stop()
	_, err := io.WriteString(p.ask, "\n")
	p.observed(errors.Join(err, p.answers.Decode(&s)))
	return s
}

// askCollect is the one line that does not ask the server for its status.
const askCollect = "collect"

// collect has the server run the garbage collector, and waits for that.
func (p *process) collect() {
	_, err := io.WriteString(p.ask, askCollect+"\n")
	p.observed(err)
	p.status()
}

func (p *process) descriptors() int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.cmd.Process.Pid))
	p.observed(err)
	return len(open)
}

// resident returns the server's resident memory in MiB.
func (p *process) resident() float64 {
	var size, pages int64
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.cmd.Process.Pid))
	if err == nil {
		_, err = fmt.Sscan(string(text), &size, &pages)
	}
	p.observed(err)
	return mib(pages * int64(os.Getpagesize()))
}

// load returns the server's use of a core over the next d, in percent.
func (p *process) load(d time.Duration) float64 {
	before, began := p.status().CPU, time.Now()
	time.Sleep(d)
	return 100 * float64(p.status().CPU-before) / float64(time.Since(began))
}

// limitDescriptors lowers the running server's RLIMIT_NOFILE.
func (p *process) limitDescriptors(n int) (restore func()) {
	var old unix.Rlimit
	pid := p.cmd.Process.Pid
	p.observed(unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &old))
	p.observed(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(n), Max: old.Max}, nil))
	return func() { p.observed(unix.Prlimit(pid, unix.RLIMIT_NOFILE, &old, nil)) }
}

// until polls for at most d, and returns how long it did. The caller measures the result.
func (p *process) until(d time.Duration, done func() bool) time.Duration {
	began := time.Now()
	for p.err == nil && time.Since(began) < d && !done() {
		time.Sleep(20 * time.Millisecond)
	}
	return time.Since(began)
}

// untilStill waits until the server has moved no byte for a while.
func (p *process) untilStill() {
	var moved uint64
	since := time.Now()
	p.until(stuckAfter/2, func() bool {
		if s := p.status(); s.Received+s.Sent != moved {
			moved, since = s.Received+s.Sent, time.Now()
		}
		return time.Since(since) > 300*time.Millisecond
	})
}
