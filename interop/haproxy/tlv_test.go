package haproxy_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

const tlvConfig = `
listen wharf
    mode tcp
    bind fd@3
    unique-id-format "client-%%cp"
    server a %s send-proxy-v2 proxy-v2-options crc32c,unique-id
`

func TestTLVsThatHAProxySendsAreRead(t *testing.T) {
	const uniqueID = 0x05
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	connector, err := r.ListenWith("tcp", "127.0.0.1:0", endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		tlvs, err := proxyproto.TLVs(c.Preamble())
		for _, tlv := range tlvs {
			if tlv.Type == uniqueID {
				fmt.Fprintf(c, "%s of %d", tlv.Value, len(tlvs))
			}
		}
		c.Close()
		return nil, err
	}}, reactor.ConnectorConfig{Preamble: proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}})
	require.NoError(t, err)

	front, config := harness.Listen(t), filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, tlvConfig, connector.Addr()), 0o600))
	cmd := exec.Command(harness.Program(t, "haproxy"), "-db", "-n", "100", "-f", config)
	cmd.ExtraFiles = []*os.File{harness.Inheritable(t, front)}
	harness.Start(t, cmd)

	conn, err := net.Dial("tcp", front.Addr().String())
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	got, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("client-%d of 2", conn.LocalAddr().(*net.TCPAddr).Port), string(got))
}
