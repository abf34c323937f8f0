package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/bench/load"
)

// process is a running server.
type process struct {
	pid    int
	cmd    *exec.Cmd
	probe  *os.File // nil for a program that is not ours to build
	output head
	exited chan struct{}
}

// head keeps the start of what is written to it.
type head struct{ kept bytes.Buffer }

func (h *head) Write(p []byte) (int, error) {
	h.kept.Write(p[:min(len(p), 16<<10-h.kept.Len())])
	return len(p), nil
}

// start runs cmd on the given cores, with its heap and stacks capped at limit bytes.
func start(cmd *exec.Cmd, probed bool, cores unix.CPUSet, limit uint64) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = &p.output, &p.output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if probed {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return nil, err
		}
		p.probe, cmd.ExtraFiles = os.NewFile(uintptr(pair[0]), "probe"), []*os.File{os.NewFile(uintptr(pair[1]), "suite")}
		defer cmd.ExtraFiles[0].Close()
	}
	// A child inherits the cores of the thread that starts it, and so sizes itself by them.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own unix.CPUSet
	if err := errors.Join(unix.SchedGetaffinity(0, &own), unix.SchedSetaffinity(0, &cores)); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, unix.SchedSetaffinity(0, &own))
	}
	p.pid = cmd.Process.Pid
	err := errors.Join(unix.SchedSetaffinity(0, &own), unix.Prlimit(p.pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	go func() {
		_ = cmd.Wait() // explain reads the outcome
		close(p.exited)
	}()
	if err != nil {
		p.stop()
	}
	return p, err
}

// pin moves every thread of this process.
func pin(cores unix.CPUSet) error {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if failed := unix.SchedSetaffinity(id, &cores); !errors.Is(failed, unix.ESRCH) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// await returns once the server listens.
func (p *process) await(t load.Target) error {
	for deadline := time.Now().Add(5 * time.Second); ; {
		c, err := net.DialTimeout(t.Network, t.Addr, time.Second)
		if err == nil {
			if t.Network == "udp" {
				_, sent := c.Write([]byte{0})
				timed := c.SetDeadline(time.Now().Add(100 * time.Millisecond))
				_, read := c.Read(make([]byte, 1))
				err = errors.Join(sent, timed, read)
			}
			c.Close()
		}
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-p.exited:
			return err
		case <-time.After(time.Millisecond):
		}
	}
}

func (p *process) stop() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.exited
	p.probe.Close()
}

// explain prefers the server's own last words to the error that its death caused.
func (p *process) explain(err error) error {
	select {
	case <-p.exited:
	case <-time.After(200 * time.Millisecond):
		return err
	}
	said := p.output.kept.String()
	if strings.Contains(said, "out of memory") || strings.Contains(said, "cannot allocate memory") {
		return errors.New("it outgrew the -memory cap")
	}
	return fmt.Errorf("it ended (%v): %s", p.cmd.ProcessState, gist(said))
}

// gist makes one short line of a program's output, starting at a crash if there is one.
func gist(out string) string {
	if at := regexp.MustCompile(`(?m)^(panic|fatal error):`).FindStringIndex(out); at != nil {
		out = out[at[0]:]
	}
	return fmt.Sprintf("%.400s", strings.Join(strings.Fields(out), " "))
}

// cpu reads the clock that clock_getcpuclockid names: all threads, user and system, in nanoseconds.
func (p *process) cpu() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.pid<<3|2), &t) // a server that has ended fails its trial anyway
	return time.Duration(t.Nano())
}

// memory returns a field of the process's status, in bytes.
func (p *process) memory(field string) (float64, error) {
	kib, err := procField(fmt.Sprintf("/proc/%d/status", p.pid), field)
	return kib * 1024, err
}

func procField(path, field string) (float64, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	v, err := numbers(string(text), `(?m)^`+field+`:\s+(\d+)`)
	if err != nil {
		return 0, fmt.Errorf("no %s in %s", field, path)
	}
	return v[0], nil
}

// allocations asks the probe, for which the call also starts or ends a measurement.
func (p *process) allocations() (n uint64, ok bool) {
	if p.probe == nil || p.probe.SetDeadline(time.Now().Add(5*time.Second)) != nil {
		return 0, false
	}
	_, err := p.probe.Write([]byte{0})
	ok = err == nil && binary.Read(p.probe, binary.LittleEndian, &n) == nil
	return n, ok
}
