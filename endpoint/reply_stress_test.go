package endpoint_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// answerSomehow echoes each line in one of the ways that keep the order.
func answerSomehow(backend *client.Client) endpoint.HandlerFunc {
	return func(c *Conn, msg []byte) error {
		way := rand.IntN(4)
		if way == 0 {
			return c.Send(msg)
		}
		line, reply := bytes.Clone(msg), c.Reserve()
		switch way {
		case 1:
			return c.Go(func() error { return reply.Write(line, []byte("\n")) })
		case 2:
			time.AfterFunc(rand.N(200*time.Microsecond), func() { _ = reply.Send(line) })
			return nil
		}
		return backend.Start(line, func(echo []byte, err error) {
			if err != nil {
				echo = []byte(err.Error())
			}
			_ = reply.Send(echo)
		})
	}
}

func TestRepliesKeepTheirOrderThroughAHalfCloseANeighboursResetAndShutdown(t *testing.T) {
	const requests = 100
	var input []byte
	for i := range requests {
		size := i * 7 % 200
		if i%25 == 3 {
			size = 40 * kiB // It leaves by itself, and two of them fill the output.
		}
		input = fmt.Appendln(input, i, strings.Repeat("x", size))
	}
	long := codec.Lines(miB)
	each(t, func(t *testing.T, k Case) {
		var backend atomic.Pointer[client.Client]
		p := endpoint.Protocol{Codec: long, GoLimit: 16, Open: func(*Conn) (endpoint.Handler, error) { return answerSomehow(backend.Load()), nil }}
		if k.Dispatch == reactor.Queued {
			p.Middleware = []endpoint.Middleware{func(_ *Conn, e Event) error { return e.Next() }}
		}
		echo := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, endpoint.Protocol{Codec: long, Handler: endpoint.HandlerFunc(testkit.Echo)})
		rig := k.Start(t, reactor.Config{}, p)
		shared, err := client.New(rig.Reactor, "tcp", echo.Addr.String(), client.Config{Protocol: endpoint.Protocol{Codec: long}, Coalesce: true})
		require.NoError(t, err)
		defer shared.Close()
		backend.Store(shared)

		finishing, lost, endless := rig.Peer(), rig.Peer(), rig.Peer()
		lost.Pour(input)
		poured := finishing.Pour(input)
		lost.Take(1 + rand.IntN(len(input)/2))
		lost.Reset()
		finishing.ExpectBytes(input[:len(input)/2])
		require.NoError(t, outcome(t, poured))
		finishing.HalfClose()
		finishing.ExpectBytes(input[len(input)/2:])
		finishing.ExpectEOF()

		endless.Pour(bytes.Repeat(input, 3))
		begun := 1 + rand.IntN(len(input))
		endless.ExpectBytes(input[:begun])
		stopped := testkit.Async(rig.Shutdown)
		rest, err := endless.Rest()
		require.NoError(t, err)
		got := append(input[:begun:begun], rest...)
		assert.True(t, bytes.HasPrefix(bytes.Repeat(input, 3), got) && bytes.HasSuffix(got, []byte("\n")), "the replies end with %q", got[max(len(got)-80, 0):])
		require.NoError(t, endless.Raw.Close())
		require.NoError(t, outcome(t, stopped))
		assert.Zero(t, rig.Reactor.Stats().Buffered)
	}, testkit.Accepted, testkit.Resets)
}
