// Package programs_test runs the examples as processes.
package programs_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/interop/internal/harness"
)

func TestTheClientReachesTheGatewayThroughTheProxy(t *testing.T) {
	gateway := harness.Example(t, "gateway")
	proxy := harness.Example(t, "proxy", "-to", gateway.Addr)
	client := harness.BuildExample(t, "gateway/client")
	got := harness.Run(t, "one\r\ntwo", client, "-addr", proxy.Addr, "-token", "bob-token")
	assert.Regexp(t, `^welcome bob\n(tick \d+\n)*bob: one\n(tick \d+\n)*bob: two\n`, got)
	proxy.Stop(t)
	gateway.Stop(t)
}

func TestABusyPortIsOneLineAndAFailure(t *testing.T) {
	busy := harness.Listen(t).Addr().String()
	for name, args := range map[string][]string{"gateway": nil, "kv": nil, "broker": nil, "redisproxy": {"-backend", busy}, "proxy": {"-to", busy}} {
		out, err := exec.CommandContext(t.Context(), harness.BuildExample(t, name), append(args, "-addr", busy)...).CombinedOutput()
		assert.EqualError(t, err, "exit status 1", name)
		assert.Regexp(t, "^"+name+": .*address already in use\n$", string(out))
	}
}
