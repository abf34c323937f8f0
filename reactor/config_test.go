package reactor_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestABadConfigNamesItsFieldAndLeavesNothing(t *testing.T) {
	testkit.NoLeaks(t)
	for want, cfg := range map[string]reactor.Config{
		"Config.SelectSets is -1":         {SelectSets: -1},
		"Config.Balance is -1":            {Balance: -1},
		"Config.Balance is 3":             {Balance: 3},
		"Config.Dispatch is -1":           {Dispatch: -1},
		"Config.Dispatch is 2":            {Dispatch: 2},
		"Config.MaxConns is -1":           {MaxConns: -1},
		"Config.BusyPoll is -1ns":         {BusyPoll: -1},
		"Config.Pool: .*Max":              {Pool: pool.Config{Min: 4, Max: 2}},
		"Config.Pool and Config.Executor": {Pool: pool.Config{Max: 2}, Executor: spawn},
		"Config.Executor must be":         {Dispatch: reactor.LeaderFollower, Executor: spawn},
		"(?s)SelectSets.*MaxConns":        {SelectSets: -1, MaxConns: -1},
	} {
		r, err := reactor.New(cfg)
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
		assert.Nil(t, r)
	}
}

func TestAFailedListenNamesItsCauseAndLeavesNothing(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	busy, before := s.listen(echo), testkit.Descriptors()
	refuse := func(string, string, syscall.RawConn) error { return syscall.EPERM }
	for want, cfg := range map[string]reactor.ConnectorConfig{
		"ConnectorConfig.Acceptors":         {Acceptors: -1},
		"ConnectorConfig.MaxConns is":       {MaxConns: -1},
		"ConnectorConfig.MaxConnsPerSource": {MaxConnsPerSource: -1},
		"not permitted":                     {Control: refuse},
	} {
		_, err := s.ListenWith("tcp", anyPort, echo, cfg)
		assert.ErrorContains(t, err, want)
	}
	for want, p := range map[string]endpoint.Protocol{
		"Handler":     {},
		"Open":        {Handler: echo.Handler, Open: func(*endpoint.Conn) (endpoint.Handler, error) { return nil, nil }},
		"OutputLimit": {Handler: echo.Handler, OutputLimit: -1},
	} {
		_, err := s.Listen("tcp", anyPort, p)
		assert.ErrorContains(t, err, want)
	}
	for want, where := range map[string][2]string{
		"address already in use": {"tcp", busy.Addr().String()},
		"missing port":           {"tcp", "127.0.0.1"},
		"invalid port":           {"tcp", "127.0.0.1:65536"},
		"unknown network udp":    {"udp", anyPort},
	} {
		_, err := s.Listen(where[0], where[1], echo)
		assert.ErrorContains(t, err, want)
	}
	assert.Equal(t, before, testkit.Descriptors())
	assert.Len(t, s.Stats().Connectors, 1)
	served(dial(t, busy.Addr()))
}

func TestAFailedRunLeavesNothing(t *testing.T) {
	testkit.NoLeaks(t)
	busy, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	defer busy.Close()
	assert.ErrorIs(t, reactor.Run(t.Context(), busy.Addr().String(), echo), syscall.EADDRINUSE)
}
