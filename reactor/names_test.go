package reactor_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// renaming echoes lines. "to NAME" first switches to itself under that name, and "as TEXT" sets the label.
func renaming(name string) endpoint.Protocol {
	return endpoint.Protocol{Name: name, Codec: codec.Lines(1024), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
		verb, rest, _ := strings.Cut(string(line), " ")
		switch verb {
		case "to":
			if err := c.Switch(renaming(rest)); err != nil {
				return err
			}
		case "as":
			c.SetLabel(rest)
		}
		return c.Send(line)
	})}
}

func TestEachNameCountsItsOwnConnectionsAndBytes(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		connector := s.listen(renaming(""))
		nameless, stays, moves := dial(t, connector.Addr()), dial(t, connector.Addr()), dial(t, connector.Addr())
		nameless.Exchange("hello\n")
		assert.Nil(t, s.Stats().Protocols)
		stays.Exchange("to a\n")
		stays.Exchange("to \n")
		stays.Exchange("to a\n")
		moves.Exchange("to a\n")
		moves.Exchange("to b\n")
		moves.Finish()
		s.awaitOpen(2)
		testkit.Until(t, "the replies to be counted", func() bool { return s.Stats().Sent == 30 })

		stats := s.Stats()
		assert.Equal(t, stats.Protocols, connector.Stats().Protocols)
		assert.EqualValues(t, 3, stats.Accepted)
		assert.EqualValues(t, 30, stats.Received)
		require.Len(t, stats.Protocols, 2)
		summary := func(p endpoint.ProtocolStats) string {
			return fmt.Sprint(p.Open, p.Accepted, p.Closed[endpoint.ReasonOrderly], p.Received, p.Sent)
		}
		assert.Equal(t, "1 2 0 24 19", summary(stats.Protocols["a"]))
		assert.Equal(t, "0 1 1 0 5", summary(stats.Protocols["b"]))

		nameless.Finish()
		stays.Finish()
		require.NoError(t, drain(connector))
		clear(s.Stats().StoppedConnectors[0].Protocols["a"].Closed) // A snapshot is the caller's own.
		assert.Equal(t, "0 2 1 24 19", summary(s.Stats().StoppedConnectors[0].Protocols["a"]))
		assert.Equal(t, "0 2 1 24 19", summary(s.Stats().Protocols["a"]))
	})
}

func TestNamesAreBounded(t *testing.T) {
	s := start(t, reactor.Config{SelectSets: 2})
	addr := s.listen(renaming("first")).Addr()
	for i := range 100 {
		dial(t, addr).Exchange(fmt.Sprintln("to", i))
	}
	protocols := s.Stats().Protocols
	assert.Len(t, protocols, 65)
	assert.Equal(t, 37, protocols["other"].Open)
	assert.Zero(t, protocols["first"].Open)
	assert.EqualValues(t, 100, protocols["first"].Accepted)
}

func TestDialedAndRefusedConnectionsAreCountedUnderTheRightName(t *testing.T) {
	s := start(t, reactor.Config{})
	addr := s.listenWith(renaming("server"), reactor.ConnectorConfig{MaxConns: 1, BusyReply: []byte("busy")}).Addr()
	_, err := s.Dial(t.Context(), "tcp", addr.String(), renaming("client"))
	require.NoError(t, err)
	s.awaitOpen(2)
	refused := dial(t, addr)
	refused.Expect("busy")
	refused.Finish()
	s.awaitOpen(2)
	assert.Equal(t, 1, s.Stats().Dialed.Protocols["client"].Open)
	assert.Equal(t, 1, s.Stats().Protocols["server"].Open)
	assert.EqualValues(t, 1, s.Stats().Protocols["server"].Accepted)
}

func TestByALPNNamesItsProtocolsAndGivesThemTheHandshakesBytes(t *testing.T) {
	s, cert := start(t, reactor.Config{}), testkit.NewCertificate(t)
	peer := dial(t, s.listen(endpoint.ByALPN(cert.Server(), map[string]endpoint.Protocol{"echo/1": echo})).Addr())
	config := cert.Client()
	config.NextProtos = []string{"echo/1"}
	require.NoError(t, peer.Handshake(config, false))
	served(peer)
	assert.Equal(t, "echo/1", s.Conns()[0].Label)
	stats := s.Stats()
	assert.Equal(t, 1, stats.Protocols["echo/1"].Open)
	assert.Equal(t, stats.Received, stats.Protocols["echo/1"].Received)
	assert.Equal(t, stats.Sent, stats.Protocols["echo/1"].Sent)
}

func kick(r *reactor.Reactor, user string) {
	for _, info := range r.Conns() {
		if info.Label == user {
			info.Conn.Abort(nil) // or Close, which first delivers the pending output
		}
	}
}

func TestALabelFindsAConnectionForAnOperatorToClose(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		addr := s.listen(renaming("chat")).Addr()
		bystander, user := dial(t, addr), dial(t, addr)
		bystander.Exchange("hello\n")
		user.Exchange("as ada\n")
		user.Exchange("to game\n")
		byLabel := map[string]endpoint.ConnInfo{}
		for _, info := range s.Conns() {
			byLabel[info.Label] = info
		}
		require.Contains(t, byLabel, "chat")
		require.Contains(t, byLabel, "ada")
		assert.NotContains(t, s.Stats().Protocols, "ada")

		kick(s.Reactor, "ada")
		_, _ = user.Rest() // Not every system shows a reset.
		s.awaitOpen(1)
		assert.EqualValues(t, 1, s.Stats().Protocols["game"].Closed[endpoint.ReasonAborted])
		bystander.Exchange("still here\n")
	})
}

func TestConnsAndDumpShowEachConnectionsBytes(t *testing.T) {
	s := start(t, reactor.Config{})
	peer := dial(t, s.listen(handling(func(c *endpoint.Conn, msg []byte) error { return c.Writev(msg, msg) })).Addr())
	peer.Send("abc")
	peer.Expect("abcabc")
	assert.EqualValues(t, 3, s.Conns()[0].Received)
	assert.EqualValues(t, 6, s.Conns()[0].Sent)
	var dump strings.Builder
	require.NoError(t, s.Dump(&dump))
	assert.Regexp(t, `AGE +RECEIVED +SENT .*\n.*s +3 +6 `, dump.String())
}

func TestALabelStaysTextInTheDump(t *testing.T) {
	s := start(t, reactor.Config{})
	served(dial(t, s.listen(echo).Addr()))
	s.Conns()[0].Conn.SetLabel("a\tb\nc\x1b[2J\xff\u202e" + strings.Repeat("x", 1<<16))
	var dump strings.Builder
	require.NoError(t, s.Dump(&dump))
	assert.Contains(t, dump.String(), `"a\tb\nc\x1b[2J\xff\u202exxx`)
	assert.Equal(t, 2, strings.Count(dump.String(), "\n"))
	assert.Less(t, dump.Len(), 1024)
}
