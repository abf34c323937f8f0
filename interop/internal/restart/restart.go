// Package restart keeps servers under load while a test restarts them, and
// afterwards compares what they began with what the clients received.
package restart

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
)

const (
	clients         = 16
	requestsPerConn = 4
	connsPerClient  = 5000 // bounds the load if a test hangs
	patience        = 20 * time.Second
)

// BuildServer compiles the server that the load talks to.
func BuildServer(t *testing.T) string {
	return harness.Build(t, "github.com/wharf/wharf/interop/internal/restart/server")
}

// Load is a set of clients that connect, make a few requests and leave, over and over.
type Load struct {
	t    *testing.T
	addr string
	stop func()

	mu         sync.Mutex
	answered   []string
	unanswered int
	byPID      map[int]int
}

// StartLoad starts the clients. The test fails if a connection is refused, or
// if a server does not see the client's own address.
func StartLoad(t *testing.T, addr string) *Load {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	l := &Load{t: t, addr: addr, byPID: map[int]int{}, stop: func() { cancel(); wg.Wait() }}
	t.Cleanup(l.stop)
	for client := range clients {
		wg.Go(func() {
			for n := 0; n < connsPerClient && ctx.Err() == nil && !t.Failed(); n++ {
				l.visit(client, n)
			}
		})
	}
	return l
}

func (l *Load) visit(client, n int) {
	// An address of its own, which a balancer's cannot be taken for.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 1, byte(1+client))}, Timeout: patience}
	conn, err := dialer.Dial("tcp", l.addr)
	if !assert.NoError(l.t, err, "no connection is refused") {
		return
	}
	defer conn.Close()
	assert.NoError(l.t, conn.SetDeadline(time.Now().Add(patience)))
	replies := bufio.NewReader(conn)
	for request := range requestsPerConn {
		id := fmt.Sprintf("%d-%d-%d", client, n, request)
		var echoed, seenAs string
		var pid int
		if _, err = fmt.Fprintln(conn, id); err == nil {
			_, err = fmt.Fscanln(replies, &echoed, &seenAs, &pid)
		}
		l.record(id, pid, err)
		if err != nil {
			assert.NotErrorIs(l.t, err, os.ErrDeadlineExceeded, "request %s hung", id)
			return
		}
		assert.Equal(l.t, id, echoed)
		assert.Equal(l.t, conn.LocalAddr().String(), seenAs, "the handler sees the real client")
	}
}

func (l *Load) record(id string, pid int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.unanswered++
		return
	}
	l.answered = append(l.answered, id)
	l.byPID[pid]++
}

// AwaitAnswers waits until server has answered 100 more requests.
func (l *Load) AwaitAnswers(server *harness.Process) {
	l.t.Helper()
	count := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return l.byPID[server.PID()]
	}
	goal := count() + 100
	require.Eventually(l.t, func() bool { return count() >= goal }, patience, time.Millisecond, "the server gets its share of the load")
}

// Stop lets the clients finish their connections.
func (l *Load) Stop() { l.stop() }

// Verify fails the test unless exactly the requests that the servers began were
// answered. It returns how many others met a connection that was being closed.
// The load and the servers must have stopped.
func (l *Load) Verify(servers []*harness.Process) (notBegun int) {
	l.t.Helper()
	balance := map[string]int{}
	began := regexp.MustCompile(`(?m)^began (\S+)$`)
	for _, server := range servers {
		for _, match := range began.FindAllStringSubmatch(server.Output(), -1) {
			balance[match[1]]++
		}
	}
	for _, id := range l.answered {
		balance[id]--
		if balance[id] == 0 {
			delete(balance, id)
		}
	}
	assert.Empty(l.t, balance, "requests begun but not answered")
	l.t.Logf("%d servers answered %d requests; %d were never begun", len(servers), len(l.answered), l.unanswered)
	return l.unanswered
}
