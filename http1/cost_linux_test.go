package http1_test

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/http1"
)

func TestIdleHTTP2ConnectionHoldsNoGoroutineAndNoBuffer(t *testing.T) {
	const conns = 200
	s := serveStd(t, stdEcho)
	visit := func() *net.TCPConn {
		f := dialFrames(t, s)
		f.request(1, false, "POST", "/", "cookie", strings.Repeat("c", 20_000)).data(1, true, make([]byte, 50_000)).answer(1, "200")
		return f.sync().conn.(*net.TCPConn)
	}
	visit()
	before, goroutines := liveHeap(), runtime.NumGoroutine()
	for range conns {
		visit()
	}
	assert.Less(t, (liveHeap()-before)/conns, int64(4000), "the client's side included")
	assert.Less(t, runtime.NumGoroutine()-goroutines, conns/10)
}

func TestMemoryOfALargeBodyGoesBackToTheSystem(t *testing.T) {
	const size = 3 << 20
	middle := make(chan *byte, 1)
	s := serve(t, func(_ *http1.Response, r *http1.Request) {
		if body, err := r.Body(); assert.NoError(t, err) {
			middle <- &body[size/2]
		}
	})
	dial(t, s).send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, size, strings.Repeat("b", size))).reply()
	kept := receive(t, middle)
	eventually(t, func() bool { return *kept == 0 }) // A page that the kernel has taken back reads as zeros.
}
