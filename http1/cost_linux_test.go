package http1_test

import (
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIdleHTTP2ConnectionHoldsNoGoroutineAndNoBuffer(t *testing.T) {
	const conns = 200
	s := serveStd(t, stdEcho)
	visit := func() *net.TCPConn {
		f := dialFrames(t, s)
		f.request(1, false, "POST", "/", "cookie", strings.Repeat("c", 20_000)).data(1, true, make([]byte, 50_000)).answer(1, "200")
		return f.sync().conn
	}
	visit()
	before, goroutines := liveHeap(), runtime.NumGoroutine()
	for range conns {
		visit()
	}
	assert.Less(t, (liveHeap()-before)/conns, int64(4000), "the client's side included")
	assert.Less(t, runtime.NumGoroutine()-goroutines, conns/10)
}
