package http2_test

import (
	"net"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/summerwind/h2spec/config"
	"github.com/summerwind/h2spec/generic"
	"github.com/summerwind/h2spec/hpack"
	"github.com/summerwind/h2spec/http2"
	"github.com/summerwind/h2spec/spec"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
)

// h2spec runs the suite, and returns how many cases passed and the names of the others.
func h2spec(t *testing.T, addr string, secure bool) (passed int, others []string) {
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	c := &config.Config{Host: host, Path: "/plaintext", Timeout: 10 * time.Second, MaxHeaderLen: 4000, TLS: secure, Insecure: true}
	c.Port, err = strconv.Atoi(port)
	require.NoError(t, err)

	var collect func(*spec.TestGroup)
	collect = func(group *spec.TestGroup) {
		for _, test := range group.Tests {
			if r := test.Result; r != nil && (r.Failed || r.Skipped) {
				others = append(others, test.Desc)
			}
		}
		for _, inner := range group.Groups {
			collect(inner)
		}
	}
	for _, group := range []*spec.TestGroup{generic.Spec(), http2.Spec(), hpack.Spec()} {
		group.Test(c)
		collect(group)
		passed += group.PassedCount
	}
	return passed, others
}

func TestH2specOverTLS(t *testing.T) {
	pair := newKeyPair(t)
	for face, args := range faces {
		passed, others := h2spec(t, harness.Example(t, "httpserver", append(args, "-tls-cert", pair, "-tls-key", pair)...).Addr, true)
		assert.Equal(t, 145, passed, face)
		assert.Empty(t, others, face)
	}
}

func TestH2specInTheClear(t *testing.T) {
	cfg := http1.Config{Protocols: new(http.Protocols)}
	cfg.Protocols.SetUnencryptedHTTP2(true)
	passed, others := h2spec(t, endpointtest.Start(t, cfg.Protocol(http1.Std(http.HandlerFunc(describe)))).Addr, false)
	assert.Equal(t, 145, passed)
	assert.Empty(t, others)

	// On a port that also serves HTTP/1, what is not the preface is a bad HTTP/1 request, and gets 400 before the close.
	passed, others = h2spec(t, harness.Example(t, "httpserver").Addr, false)
	assert.Equal(t, 144, passed)
	assert.Equal(t, []string{"Sends invalid connection preface"}, others)
}
