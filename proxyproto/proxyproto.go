// Package proxyproto lets a server behind a load balancer see its clients' real
// addresses, by reading the PROXY protocol header (version 1 or 2) that HAProxy
// and others send ahead of each connection.
//
// Put a [Preamble] into reactor.ConnectorConfig. The header is read before any
// TLS handshake and before Open, and the Conn's RemoteAddr and LocalAddr then
// give the addresses from it.
//
// Whoever may send a header may claim any address, so the peer's own address
// decides, and nothing is guessed from its bytes. A trusted peer must send a
// header, or it is closed. Any other peer is refused, unless
// ConnectorConfig.AllowDirect is set. It is then a direct client: it keeps its
// address, and what looks like a header goes to the protocol as ordinary input.
//
// The socket's addresses also stay when the header carries none for a stream:
// the balancer's own health checks (LOCAL), UNKNOWN and UNSPEC, and datagram
// families.
//
// [TLVs] reads the extensions of version 2, which may take up to 4 KiB together
// with the addresses. A checksum among them is not verified.
package proxyproto

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	pires "github.com/pires/go-proxyproto"
)

// ErrHeader is wrapped by the error for a trusted peer whose header is missing or invalid.
var ErrHeader = errors.New("proxyproto: bad PROXY protocol header")

const (
	v1MaxSize = 107 // the specification's longest line, with CRLF
	// Version 2 has a signature, a command, a family and the length of the rest.
	v2CommandAt, v2FamilyAt, v2LengthAt, v2RestAt = 12, 13, 14, 16
)

// Preamble is an endpoint.Preamble for the PROXY protocol. The zero value trusts nobody.
type Preamble struct {
	// Trusted lists the balancers' networks. An IPv4 peer matches IPv4 prefixes,
	// also when it reaches a dual-stack listener.
	Trusted []netip.Prefix
	// TrustUnix trusts every peer of a Unix socket, so that the socket file's
	// permissions decide. An abstract socket has none.
	TrustUnix bool
}

// Expect reports whether peer is trusted, and so has to send a header.
func (p Preamble) Expect(peer net.Addr) bool {
	switch peer := peer.(type) {
	case *net.TCPAddr:
		ip := peer.AddrPort().Addr().Unmap().WithZone("")
		return slices.ContainsFunc(p.Trusted, func(prefix netip.Prefix) bool { return prefix.Contains(ip) })
	case *net.UnixAddr:
		return p.TrustUnix
	}
	return false
}

// Parse reads the header at the start of buf and returns its size, or 0 if it
// is not all there. The addresses are nil if the socket's own apply.
func (Preamble) Parse(buf []byte) (remote, local net.Addr, n int, err error) {
	// The library reads from a blocking stream, so it is given whole headers only.
	if n, err = headerSize(buf); n == 0 {
		return nil, nil, 0, err
	}
	if withoutAddresses(buf) {
		return nil, nil, n, nil
	}
	header, err := pires.Read(bufio.NewReaderSize(bytes.NewReader(buf[:n]), n))
	if err != nil {
		return nil, nil, 0, fmt.Errorf("%w %.107q: %w", ErrHeader, buf[:n], err)
	}
	if header.Command.IsLocal() || !header.TransportProtocol.IsStream() {
		return nil, nil, n, nil
	}
	return header.SourceAddr, header.DestinationAddr, n, nil
}

// headerSize returns 0 until the header is complete, and an error as soon as it cannot be one.
func headerSize(buf []byte) (int, error) {
	switch {
	case mayBegin(buf, pires.SIGV1):
		n := bytes.IndexByte(buf[:min(len(buf), v1MaxSize)], '\n') + 1
		if n == 0 && len(buf) >= v1MaxSize {
			return 0, fmt.Errorf("%w: no end of line within %d bytes", ErrHeader, v1MaxSize)
		}
		return n, nil
	case mayBegin(buf, pires.SIGV2):
		if len(buf) < v2RestAt {
			return 0, nil
		}
		rest := binary.BigEndian.Uint16(buf[v2LengthAt:])
		if rest > pires.MaxV2HeaderSize {
			return 0, fmt.Errorf("%w: %d bytes of addresses and extensions, limit %d", ErrHeader, rest, pires.MaxV2HeaderSize)
		}
		if n := v2RestAt + int(rest); n <= len(buf) {
			return n, nil
		}
		return 0, nil
	}
	return 0, fmt.Errorf("%w: a trusted peer must send one, but began with %.16q", ErrHeader, buf)
}

func mayBegin(buf, signature []byte) bool {
	return bytes.HasPrefix(signature, buf[:min(len(buf), len(signature))])
}

// withoutAddresses recognises the version 2 headers that the specification lets
// a receiver take without looking further, some of which the library refuses:
// LOCAL, whose family is to be ignored, and PROXY for an unspecified family.
func withoutAddresses(header []byte) bool {
	if !bytes.HasPrefix(header, pires.SIGV2) {
		return false
	}
	command := pires.ProtocolVersionAndCommand(header[v2CommandAt])
	family := pires.AddressFamilyAndProtocol(header[v2FamilyAt])
	return command == pires.LOCAL || command == pires.PROXY && family == pires.UNSPEC
}
