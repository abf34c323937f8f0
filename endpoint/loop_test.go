package endpoint_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// stuckCodec stops in Encode, and so holds its connection's lock, for the message "stuck".
type stuckCodec struct {
	endpoint.Codec
	entered chan struct{}
	gate    *testkit.Gate
}

func (s stuckCodec) Encode(dst, msg []byte) ([]byte, error) {
	if string(msg) == "stuck" {
		close(s.entered)
		s.gate.Wait()
	}
	return s.Codec.Encode(dst, msg)
}

func TestAConnectionWhoseLockIsHeldDelaysNoOther(t *testing.T) {
	type before = func(*Session)
	type during = func(*Peer, *testkit.Server)
	for name, event := range map[string]struct {
		before
		during
	}{
		"input":     {during: func(p *Peer, _ *testkit.Server) { p.Send("more\n") }},
		"a FIN":     {during: func(p *Peer, _ *testkit.Server) { p.HalfClose() }},
		"a reset":   {during: func(p *Peer, _ *testkit.Server) { p.Reset() }},
		"Conns":     {during: func(_ *Peer, s *testkit.Server) { go s.Reactor.Conns() }},
		"a timer":   {before: func(c *Session) { c.AfterFunc(tick, func() error { return nil }) }},
		"a timeout": {before: func(c *Session) { c.SetIdleTimeout(tick) }},
		"a flush":   {before: func(c *Session) { _ = c.Send([]byte("earlier")) }},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Each(t, func(t *testing.T, k Case) {
				codec := stuckCodec{lines.Codec, make(chan struct{}), testkit.NewGate(t)}
				defer codec.gate.Open()
				s := k.Serve(t, Script{
					Config: reactor.Config{SelectSets: 1}, Protocol: endpoint.Protocol{Codec: codec},
					Message: testkit.Echo, Idle: func(*Conn) error { return nil },
				})
				otherPeer, other := s.Connect()
				peer, conn := s.Connect()
				go func() {
					if event.before != nil {
						event.before(conn)
					}
					_ = conn.Send([]byte("stuck"))
				}()
				testkit.Receive(t, codec.entered, "Encode")
				if event.during != nil {
					event.during(peer, s)
				}

				for began := time.Now(); time.Since(began) < 2*tick; {
					otherPeer.Exchange("echo\n")
					require.NoError(t, other.Send([]byte("pushed")))
					otherPeer.Expect("pushed\n")
				}
			}, testkit.Over(testkit.TCP), testkit.Accepted)
		})
	}
}
