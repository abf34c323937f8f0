package guide_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func metered(h endpoint.Handler) endpoint.Protocol {
	everybody := rate.NewLimiter(10<<20, 256<<10) // bytes a second, and the largest burst
	return endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		endpoint.LimitOutput(c, rate.NewLimiter(1<<20, 32<<10), everybody)
		return h, nil
	}}
}

func TestMeteredDownloadTakesItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		download := endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error { return c.Send(make([]byte, 4<<20)) })
		conn := endpointtest.Start(t, metered(download)).Dial(t)
		began := time.Now()
		fmt.Fprint(conn, "?")
		_, err := io.CopyN(io.Discard, conn, 4<<20)
		require.NoError(t, err)
		require.InEpsilon(t, 4*time.Second, time.Since(began), 0.05)
	})
}

type player struct{ unsent []byte }

// show may be called from any goroutine.
func (p *player) show(c *endpoint.Conn, state []byte) error {
	return c.Do(func() error {
		p.unsent = state // in place of an older one
		return p.OnWritable(c)
	})
}

func (p *player) OnWritable(c *endpoint.Conn) error {
	if p.unsent == nil {
		return nil
	}
	err := c.TrySend(p.unsent)
	if errors.Is(err, endpoint.ErrFull) {
		return nil
	}
	p.unsent = nil
	return err
}

func (p *player) OnMessage(c *endpoint.Conn, _ []byte) error {
	return c.Go(func() error {
		for tick := 1; tick <= 100; tick++ {
			time.Sleep(time.Second / 30)
			if err := p.show(c, fmt.Appendf(nil, "%d %32000s", tick, "")); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestSlowPlayerSkipsToTheLatestState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		game := endpoint.Protocol{Codec: codec.Lines(64 << 10), Handler: new(player), OutputLimit: 1}
		conn := endpointtest.Start(t, game).Dial(t)
		fmt.Fprintln(conn, "play")
		time.Sleep(5 * time.Second)
		seen := 1
		for states := bufio.NewScanner(conn); !strings.HasPrefix(states.Text(), "100 "); seen++ {
			require.True(t, states.Scan())
		}
		require.Less(t, seen, 50)
	})
}
