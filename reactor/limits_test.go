package reactor_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

const busy = "421 busy\r\n"

// turnedAway speaks first, which would make a plain close reset the reply away.
func turnedAway(p *testkit.Peer) {
	p.Send("hello")
	p.Expect(busy)
	p.Finish()
}

func TestEachLimitTurnsAwayOnlyWhatItCoversAndFreesItsPlaces(t *testing.T) {
	for name, c := range map[string]struct {
		total                       int
		connector                   reactor.ConnectorConfig
		otherSource, otherConnector bool // are served while the limit is reached
	}{
		"total":     {total: 2},
		"connector": {connector: reactor.ConnectorConfig{MaxConns: 2}, otherConnector: true},
		"source":    {connector: reactor.ConnectorConfig{MaxConnsPerSource: 2}, otherConnector: true, otherSource: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBothModes(t, func(t *testing.T, cfg reactor.Config) {
				cfg.MaxConns, c.connector.BusyReply = c.total, []byte(busy)
				s := start(t, cfg)
				p, causes := witnessing(echo.Handler)
				addr, other := s.listenWith(p, c.connector).Addr(), s.listenWith(p, c.connector).Addr()
				var admitted, refused uint64
				try := func(source byte, to net.Addr, wantServed bool) {
					peer := dialFrom(t, source, to)
					if wantServed {
						served(peer).Finish()
						admitted++
					} else {
						turnedAway(peer)
						refused++
					}
				}
				served(dialFrom(t, 1, addr))
				for range 3 {
					last := served(dialFrom(t, 1, addr))
					try(1, addr, false)
					try(2, addr, c.otherSource)
					try(1, other, c.otherConnector)
					last.Finish()
					admitted++
					s.awaitOpen(1)
				}
				stats := s.Stats()
				assert.Equal(t, admitted+1, stats.Accepted)
				assert.Equal(t, refused, stats.Refused)
				assert.Equal(t, refused, stats.Closed[endpoint.ReasonRefused])
				assert.Len(t, causes, int(admitted), "a refused connection has no callbacks")
				assert.Contains(t, s.log.String(), "too many connections")
			})
		})
	}
}

func TestWithNoBusyReplyARefusedConnectionIsJustClosed(t *testing.T) {
	addr := start(t, reactor.Config{MaxConns: 1}).listen(echo).Addr()
	first := served(dial(t, addr))
	rest, _ := dial(t, addr).Rest()
	assert.Empty(t, rest)
	served(first)
}

func TestRefusingNeedsNoWorker(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		cfg.Pool = pool.Fixed(1)
		s, b := start(t, cfg), newBlocker(t)
		addr := s.listenWith(b.protocol(), reactor.ConnectorConfig{MaxConns: 1, BusyReply: []byte(busy)}).Addr()
		peers := block(t, addr, 1)
		b.await(t, 1)
		for range 50 {
			turnedAway(dial(t, addr))
		}
		s.awaitOpen(1)
		b.release(peers)
	})
}

func TestDialedConnectionsDoNotCountAgainstMaxConns(t *testing.T) {
	s := start(t, reactor.Config{MaxConns: 1})
	remote := start(t, reactor.Config{}).listen(echo).Addr().String()
	for range 2 {
		_, err := s.Dial(t.Context(), "tcp", remote, echo)
		assert.NoError(t, err)
	}
	served(dial(t, s.listen(echo).Addr()))
}
