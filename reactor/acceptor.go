package reactor

import (
	"log/slog"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// acceptBatch is how many connections an acceptor takes before it lets others run.
	acceptBatch = 64
	// maxBacklog bounds the last accepts of a shutdown, against clients that keep coming.
	maxBacklog = 1 << 16
	// A failed accept leaves the connection in the backlog, and no new event will
	// announce it. So it is retried, at intervals that grow between these.
	minRetry, maxRetry = 2 * time.Millisecond, 200 * time.Millisecond
)

// acceptor is the mainReactor's loop for one listener. It waits in Go's poller.
type acceptor struct {
	connector *Connector
	file      *os.File
	raw       syscall.RawConn
	onReady   func(uintptr) bool // a.ready, bound once

	// Whoever is running step.
	tune   bool // the backlog may hold connections older than the listener's options
	claim  bool
	turns  []engine.Job
	failed syscall.Errno
	retry  time.Duration
}

func newAcceptor(c *Connector, listener syscall.Conn, tune bool) (*acceptor, error) {
	fd, err := socket.Dup(listener)
	if err != nil {
		return nil, err
	}
	a := &acceptor{connector: c, file: fd.File(), tune: tune}
	a.onReady = a.ready
	// The deadline fails on a file that Go's poller did not take.
	if err = a.file.SetReadDeadline(time.Time{}); err == nil {
		a.raw, err = a.file.SyscallConn()
	}
	if err == nil && tune {
		err = fd.Tune()
	}
	if err != nil {
		_ = a.file.Close()
		return nil, err
	}
	return a, nil
}

func (a *acceptor) start(index int) {
	a.claim = a.connector.claims
	if a.claim && a.connector.reactor.pool.Lead(index, a.step) == nil {
		return
	}
	a.claim = false
	go func() {
		for more := true; more; runtime.Gosched() {
			_, more = a.step()
		}
	}()
}

// step waits for connections and accepts some. In leader/follower dispatch it
// returns their first turns.
func (a *acceptor) step() (turns []engine.Job, more bool) {
	c := a.connector
	if a.failed != 0 {
		c.reactor.engine.Log.Log(slog.LevelWarn, "wharf: accept failed, and will be retried",
			slog.String("addr", c.addr.String()), slog.Any("err", a.failed))
		a.failed, a.retry = 0, min(max(2*a.retry, minRetry), maxRetry)
		select {
		case <-time.After(a.retry):
		case <-c.stop:
		}
	}
	clear(a.turns)
	a.turns = a.turns[:0]
	if a.raw.Read(a.onReady) != nil { // Only interrupt causes that.
		c.accepting.Done()
		return nil, false
	}
	return a.turns, true
}

// ready returns false to wait for the next connection.
func (a *acceptor) ready(listener uintptr) bool {
	emptied := a.accept(socket.FD(listener), acceptBatch)
	return !emptied || len(a.turns) > 0
}

func (a *acceptor) accept(listener socket.FD, most int) (emptied bool) {
	for range most {
		fd, peer, err := listener.Accept(a.connector.adopted)
		if err != 0 && err != syscall.EAGAIN {
			a.failed = err
			return false
		}
		last := err != 0 || !listener.Backlogged()
		if err == 0 {
			a.handOver(fd, peer, last)
		}
		if last {
			a.tune = false
			return true
		}
	}
	return false
}

func (a *acceptor) handOver(fd socket.FD, peer socket.Addr, last bool) {
	if a.retry = 0; a.tune {
		_ = fd.Tune() // It fails only on a connection that has gone.
	}
	how := engine.Queue
	if a.claim {
		how = engine.Claim
	} else if last {
		how = engine.Lend
	}
	if turn := a.connector.accepted(fd, peer, how); turn != nil {
		a.turns = append(a.turns, turn)
	}
}

func (a *acceptor) interrupt() { _ = a.file.SetReadDeadline(time.Unix(1, 0)) }

// takeBacklog accepts the connections that closing the listener would reset. Their
// clients may have sent requests already. It must follow the last step.
func (a *acceptor) takeBacklog() {
	a.claim = false
	_ = a.raw.Control(func(listener uintptr) { a.accept(socket.FD(listener), maxBacklog) })
}
