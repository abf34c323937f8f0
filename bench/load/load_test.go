package load

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// connect returns clients of a server that passes all that it reads through reply; nil hangs up.
func connect(t *testing.T, reply func([]byte) []byte) *Clients {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var serving sync.WaitGroup
	serve := func(c net.Conn) {
		defer c.Close()
		for buf := make([]byte, 64<<10); ; {
			n, err := c.Read(buf)
			if err != nil {
				return
			}
			out := reply(buf[:n])
			if _, err = c.Write(out); err != nil || out == nil {
				return
			}
		}
	}
	serving.Go(func() {
		for {
			c, err := l.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { serve(c) })
		}
	})
	cs, err := New(Target{Network: "tcp", Addr: l.Addr().String()})
	require.NoError(t, err)
	t.Cleanup(func() { cs.Close(); l.Close(); serving.Wait() })
	return cs
}

func TestEveryRunDetectsWrongBytes(t *testing.T) {
	shape := Echo(Text(512))
	for name, run := range map[string]func(*Clients) (*Result, error){
		"ping-pong": func(cs *Clients) (*Result, error) { return cs.PingPong(time.Minute) },
		"paced":     func(cs *Clients) (*Result, error) { return cs.Paced(Evenly(time.Minute, 100)) },
		"fanout":    func(cs *Clients) (*Result, error) { return cs.Fanout(time.Minute, Topic{Shape: shape, Members: 1}) },
		"churn":     func(cs *Clients) (*Result, error) { return cs.Churn(time.Minute, shape) },
		"flood":     func(cs *Clients) (*Result, error) { return cs.Flood(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			var corrupt atomic.Bool
			cs := connect(t, func(p []byte) []byte {
				if corrupt.Load() {
					p[len(p)-1] ^= 1
				}
				return p
			})
			require.NoError(t, cs.Open(1, shape))
			corrupt.Store(true)
			_, err := run(cs)
			assert.ErrorIs(t, err, ErrWrongBytes)
		})
	}
}

func TestSurplusBytesAWrongGreetingAndAHangUpAreErrors(t *testing.T) {
	twice := func(p []byte) []byte { return bytes.Repeat(p, 2) }
	assert.ErrorIs(t, connect(t, twice).Open(1, Echo(Text(16))), ErrWrongBytes)
	assert.ErrorIs(t, connect(t, twice).Open(1, HTTP("/", "hello")), ErrWrongBytes)
	assert.ErrorIs(t, connect(t, func([]byte) []byte { return nil }).Open(1, Echo(Text(16))), ErrClosed)
}

func TestRepliesInAnyOrderMustEachComeOnce(t *testing.T) {
	shape := Batch([]Shape{Echo([]byte("one\n")), Echo([]byte("two\n")), Echo([]byte("six\n"))}).InAnyOrder()
	for replies, want := range map[string]error{
		"six\none\ntwo\n":  nil,
		"six\none\nsix\n":  ErrWrongBytes,
		"six\none\nten\n":  ErrWrongBytes,
		"one\ntwo\nsix\nx": ErrWrongBytes,
	} {
		for cut := 1; cut <= len(replies); cut++ {
			c := conn{shape: &shape, want: shape.Reply, answered: make([]bool, 3)}
			var err error
			for piece := range slices.Chunk([]byte(replies), cut) {
				if err = c.check(piece); err != nil {
					break
				}
				c.want = c.want[len(piece):]
			}
			assert.ErrorIs(t, err, want, "%q in pieces of %d", replies, cut)
		}
	}
}

func TestTheBackendEchoesMoreThanItsSocketTakes(t *testing.T) {
	backend, err := NewBackend()
	require.NoError(t, err)
	defer backend.Close()
	require.NoError(t, unix.SetsockoptInt(backend.listener, unix.SOL_SOCKET, unix.SO_SNDBUF, 32<<10))
	cs, err := New(Target{Network: "tcp", Addr: backend.Addr, Backend: backend})
	require.NoError(t, err)
	defer cs.Close()
	require.NoError(t, cs.Open(2, Echo(Text(512<<10))))
}

func TestPingPongCountsExactlyWhatTheServerEchoed(t *testing.T) {
	const size = 8 << 20 // more than one send takes
	var echoed atomic.Int64
	cs := connect(t, func(p []byte) []byte { echoed.Add(int64(len(p))); return p })
	require.NoError(t, cs.Open(2, Echo(Text(size))))
	echoed.Store(0)
	r, err := cs.PingPong(20 * time.Millisecond)
	require.NoError(t, err)
	assert.Equal(t, float64(echoed.Load())/size, r.Main.Units)
}

func TestPacedChargesAStallToTheRequestsThatItHeldUp(t *testing.T) {
	var calls atomic.Int32
	cs := connect(t, func(p []byte) []byte {
		if calls.Add(1) == 2 {
			time.Sleep(100 * time.Millisecond)
		}
		return p
	})
	require.NoError(t, cs.Open(1, Echo(Text(16))))
	r, err := cs.Paced(Evenly(20*time.Millisecond, 1000))
	require.NoError(t, err)
	assert.InDelta(t, 20, r.Main.Units, 1)
	assert.Greater(t, r.Main.Latency.Quantile(0.1), 70*time.Millisecond)
}

func TestARefusalIsAnAnswerButIsNotInTime(t *testing.T) {
	shape := Echo([]byte("work"))
	shape.Refusal = []byte("busy")
	cs := connect(t, func([]byte) []byte { return shape.Refusal })
	require.NoError(t, cs.Open(2, shape))
	r, err := cs.Paced(Schedule{0, 0, 0, time.Millisecond})
	require.NoError(t, err)
	assert.Equal(t, 4.0, r.Main.Units)
	assert.Zero(t, r.InTime)
}

func TestRandomArrivalsKeepToTheirRate(t *testing.T) {
	assert.InEpsilon(t, 10000, len(Randomly(time.Second, 10000)), 0.05)
}

func TestQuantilesAreWithinOnePercent(t *testing.T) {
	var h Histogram
	for i := 1; i <= 10000; i++ {
		h.Add(time.Duration(i) * time.Microsecond)
	}
	for _, q := range []float64{0.0001, 0.5, 0.99, 0.999, 1} {
		assert.InEpsilon(t, q*1e7, float64(h.Quantile(q)), 0.01)
	}
}
