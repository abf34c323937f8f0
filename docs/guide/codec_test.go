package guide_test

import (
	"bytes"
	"fmt"
	"io"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

// counted frames a message as its length in decimal, a space, and its bytes.
type counted struct{ limit int }

const maxHeader = len("1000000000 ")

func (c counted) MaxFrame() int { return maxHeader + c.limit }

func (c counted) Decode(buf []byte, _ int, _ bool) (msg []byte, n int, err error) {
	digits, _, found := bytes.Cut(buf[:min(len(buf), maxHeader)], []byte(" "))
	if !found && len(buf) < maxHeader {
		return nil, 0, nil
	}
	size, err := strconv.ParseUint(string(digits), 10, 64)
	if !found || err != nil {
		return nil, 0, fmt.Errorf("%w: %q is not a length", codec.ErrMalformed, digits)
	}
	if size > uint64(c.limit) {
		return nil, 0, fmt.Errorf("%w: %d bytes, limit %d", codec.ErrTooLarge, size, c.limit)
	}
	start := len(digits) + 1
	if n = start + int(size); n > len(buf) {
		return nil, 0, nil
	}
	return buf[start:n:n], n, nil
}

func (counted) Encode(dst, msg []byte) ([]byte, error) {
	dst = strconv.AppendInt(dst, int64(len(msg)), 10)
	return append(append(dst, ' '), msg...), nil
}

func TestCounted(t *testing.T) {
	newCodec := func() endpoint.Codec { return counted{limit: 8} }
	endpointtest.VerifyCodec(t, newCodec,
		endpointtest.Case{Input: "2 hi0 ", Want: []string{"hi", ""}},
		endpointtest.Case{Input: "9 ", Err: codec.ErrTooLarge},
		endpointtest.Case{Input: "-1 ", Err: codec.ErrMalformed},
		endpointtest.Case{Input: "2 h", Err: endpoint.ErrTruncated},
	)
	require.Empty(t, endpointtest.VerifyRoundTrip(t, newCodec, "2 hi", "\n"))
}

func TestQuit(t *testing.T) {
	conn := endpointtest.Start(t, digests()).Dial(t)
	fmt.Fprint(conn, "total\nquit\ntotal\n")
	replies, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, "READY\nOK 0\n", string(replies))
}
