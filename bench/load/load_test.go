package load

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
		"paced":     func(cs *Clients) (*Result, error) { return cs.Paced(time.Minute, 100) },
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
	r, err := cs.Paced(20*time.Millisecond, 1000)
	require.NoError(t, err)
	assert.InDelta(t, 20, r.Main.Units, 1)
	assert.Greater(t, r.Main.Latency.Quantile(0.1), 70*time.Millisecond)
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
