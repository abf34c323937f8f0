package proxyproto

import (
	"bytes"
	"fmt"

	pires "github.com/pires/go-proxyproto"
)

// TLV is one extension of a version 2 header: a Type and a Value. Package
// github.com/pires/go-proxyproto names the types, and its tlvparse takes apart the values for
// TLS and for the cloud providers' private links.
type TLV = pires.TLV

// addressSizes is what comes before the extensions, by address family: none, IPv4, IPv6 and Unix.
var addressSizes = [...]int{0, 12, 36, 216}

// TLVs returns the extensions in a header, which a Conn's Preamble method gives. There are none
// in version 1, or if the peer sent no header. The error for a malformed one matches [ErrHeader].
func TLVs(header []byte) ([]TLV, error) {
	if len(header) < v2RestAt || !bytes.HasPrefix(header, pires.SIGV2) {
		return nil, nil
	}
	family, rest := int(header[v2FamilyAt]>>4), header[v2RestAt:]
	if family >= len(addressSizes) || len(rest) < addressSizes[family] {
		return nil, nil // Parse lets these pass only for LOCAL, whose addresses are to be ignored.
	}
	tlvs, err := pires.SplitTLVs(rest[addressSizes[family]:])
	if err != nil {
		return nil, fmt.Errorf("%w: its extensions: %w", ErrHeader, err)
	}
	return tlvs, nil
}
