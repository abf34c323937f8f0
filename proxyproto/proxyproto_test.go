package proxyproto_test

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/proxyproto"
)

const (
	v1Header   = "PROXY TCP4 192.0.2.1 198.51.100.2 4660 443\r\n"
	ipv4Block  = "\xc0\x00\x02\x01" + "\xc6\x33\x64\x02" + "\x12\x34" + "\x01\xbb"
	ipv4Wanted = "192.0.2.1:4660 198.51.100.2:443"
	socketsOwn = "<nil> <nil>"
)

func v2(command, family byte, rest string) string {
	return "\r\n\r\n\x00\r\nQUIT\n" + string([]byte{command, family, byte(len(rest) >> 8), byte(len(rest))}) + rest
}

func padded(s string, size int) string { return s + strings.Repeat("\x00", size-len(s)) }

// validHeaders maps headers to the addresses that they give.
func validHeaders() map[string]string {
	const widest = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
	ipv6Block := padded("\x20\x01\x0d\xb8", 15) + "\x01" + padded("", 15) + "\x01" + "\x00\x01\xff\xff"
	return map[string]string{
		v1Header:                                 ipv4Wanted,
		"PROXY TCP6 2001:DB8::1 ::1 0 65535\r\n": "[2001:db8::1]:0 [::1]:65535",
		"PROXY UNKNOWN\r\n":                      socketsOwn,
		"PROXY UNKNOWN " + widest + " " + widest + " 65535 65535\r\n": socketsOwn,

		v2(0x21, 0x11, ipv4Block):                              ipv4Wanted,
		v2(0x21, 0x11, ipv4Block+"\x01\x00\x02h2"):             ipv4Wanted,
		v2(0x21, 0x11, padded(ipv4Block+"\x04\x0f\xf1", 4096)): ipv4Wanted,
		v2(0x21, 0x21, ipv6Block):                              "[2001:db8::1]:1 [::1]:65535",
		v2(0x21, 0x31, padded("/a", 108)+padded("/b", 108)):    "/a /b",
		v2(0x21, 0x12, ipv4Block):                              socketsOwn,
		v2(0x21, 0x00, "ignored"):                              socketsOwn,
		v2(0x20, 0x00, ""):                                     socketsOwn,
		v2(0x20, 0x11, ipv4Block):                              socketsOwn,
		v2(0x20, 0xff, "ignored"):                              socketsOwn,
	}
}

func TestParseWaitsForTheWholeHeaderAndTakesNoMore(t *testing.T) {
	for header, want := range validHeaders() {
		for size := range len(header) {
			_, _, n, err := proxyproto.Preamble{}.Parse([]byte(header[:size]))
			require.NoError(t, err, "%q", header[:size])
			require.Zero(t, n, "%q", header[:size])
		}
		buf := []byte(header + v1Header)
		remote, local, n, err := proxyproto.Preamble{}.Parse(buf)
		require.NoError(t, err, "%q", header)
		clear(buf) // the addresses outlive the buffer
		assert.Equal(t, len(header), n, "%q", header)
		assert.Equal(t, want, fmt.Sprint(remote, local), "%q", header)
	}
}

func TestParseRefusesWhatTheSpecificationForbids(t *testing.T) {
	for name, header := range map[string]string{
		"no header, at its first byte": "G",
		"a TLS hello":                  "\x16\x03\x01",
		"lower case":                   strings.ToLower(v1Header),
		"a longer first word":          "PROXYX UNKNOWN\r\n",
		"LF alone":                     "PROXY UNKNOWN\n",
		"no end in 107 bytes":          "PROXY UNKNOWN " + strings.Repeat("x", 93),
		"an end at byte 108":           "PROXY UNKNOWN " + strings.Repeat("x", 92) + "\r\n",
		"two spaces":                   "PROXY TCP4  192.0.2.1 192.0.2.2 1 2\r\n",
		"a missing port":               "PROXY TCP4 192.0.2.1 192.0.2.2 1\r\n",
		"an extra field":               "PROXY TCP4 192.0.2.1 192.0.2.2 1 2 3\r\n",
		"a leading zero in an address": "PROXY TCP4 192.0.2.01 192.0.2.2 1 2\r\n",
		"a leading zero in a port":     "PROXY TCP4 192.0.2.1 192.0.2.2 01 2\r\n",
		"a signed port":                "PROXY TCP4 192.0.2.1 192.0.2.2 +1 2\r\n",
		"port 65536":                   "PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n",
		"the wrong family":             "PROXY TCP4 ::1 ::1 1 2\r\n",
		"UDP in version 1":             "PROXY UDP4 192.0.2.1 192.0.2.2 1 2\r\n",
		"a broken signature":           "\r\n\r\n\x01",
		"version 3":                    v2(0x31, 0x11, ipv4Block),
		"an unassigned command":        v2(0x22, 0x00, ""),
		"an unassigned family":         v2(0x21, 0x41, ipv4Block),
		"an unassigned transport":      v2(0x21, 0x13, ipv4Block),
		"a short address block":        v2(0x21, 0x21, ipv4Block),
	} {
		_, _, n, err := proxyproto.Preamble{}.Parse([]byte(header))
		assert.ErrorIs(t, err, proxyproto.ErrHeader, name)
		assert.Zero(t, n, name)
	}
}

func TestAnOversizedHeaderIsRefusedBeforeItArrives(t *testing.T) {
	_, _, _, err := proxyproto.Preamble{}.Parse([]byte(v2(0x21, 0x11, padded("", 4097))[:16]))
	assert.ErrorContains(t, err, "4097 bytes of addresses and extensions, limit 4096")
}

func TestOnlyListedPeersAreExpectedToSendAHeader(t *testing.T) {
	p := proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("fe80::/10")}}
	for peer, want := range map[string]bool{
		"192.0.2.9:1":          true,
		"[::ffff:192.0.2.9]:1": true,
		"[fe80::1%lo]:1":       true,
		"192.0.3.9:1":          false,
		"[::1]:1":              false,
	} {
		addr := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(peer))
		assert.Equal(t, want, p.Expect(addr), peer)
		assert.False(t, proxyproto.Preamble{TrustUnix: true}.Expect(addr), peer)
	}
	assert.False(t, p.Expect(nil))
	assert.False(t, p.Expect(&net.UnixAddr{}))
	assert.True(t, proxyproto.Preamble{TrustUnix: true}.Expect(&net.UnixAddr{}))
}

func TestTLVsFollowTheAddressesOfEveryFamily(t *testing.T) {
	const extensions = "\x02\x00\x06a.test" + "\xe0\x00\x00"
	want := []proxyproto.TLV{{Type: 0x02, Value: []byte("a.test")}, {Type: 0xe0, Value: []byte{}}}
	for header, want := range map[string][]proxyproto.TLV{
		v2(0x21, 0x11, ipv4Block+extensions):       want,
		v2(0x21, 0x21, padded("", 36)+extensions):  want,
		v2(0x21, 0x31, padded("", 216)+extensions): want,
		v2(0x21, 0x00, extensions):                 want,
		v2(0x20, 0x00, extensions):                 want,
		v2(0x21, 0x11, ipv4Block):                  nil,
		v2(0x20, 0x11, ""):                         nil,
		v2(0x20, 0xff, "ignored"):                  nil,
		v1Header:                                   nil,
		"":                                         nil,
	} {
		got, err := proxyproto.TLVs([]byte(header))
		require.NoError(t, err, "%q", header)
		assert.Equal(t, want, got, "%q", header)
	}
	_, err := proxyproto.TLVs([]byte(v2(0x21, 0x11, ipv4Block+"\x02\x00\x09short")))
	assert.ErrorIs(t, err, proxyproto.ErrHeader)
}

func FuzzParse(f *testing.F) {
	for header := range validHeaders() {
		f.Add([]byte(header[:min(len(header), 300)] + "data"))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var p proxyproto.Preamble
		remote, local, n, err := p.Parse(input)
		if err != nil {
			require.ErrorIs(t, err, proxyproto.ErrHeader)
		}
		if n == 0 {
			require.True(t, err != nil || len(input) < 16+4096, "waits without bound")
			return
		}
		require.Equal(t, remote == nil, local == nil)
		if _, err := proxyproto.TLVs(input[:n]); err != nil {
			require.ErrorIs(t, err, proxyproto.ErrHeader)
		}

		// A header means the same whatever follows it, and nothing until it is whole.
		aloneRemote, aloneLocal, aloneN, err := p.Parse(input[:n])
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(remote, local, n), fmt.Sprint(aloneRemote, aloneLocal, aloneN))
		for size := range n {
			if _, _, n, err := p.Parse(input[:size]); n != 0 || err != nil {
				t.Fatalf("the first %d bytes gave %d, %v", size, n, err)
			}
		}
	})
}
