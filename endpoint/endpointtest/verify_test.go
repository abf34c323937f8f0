package endpointtest_test

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

// recorder keeps the failures that the verifier reports, instead of failing.
type recorder struct {
	testing.TB
	failures string
}

func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }

type decodeFunc func(buf []byte, scanned int, eof bool) ([]byte, int, error)

// fake is a sound CRLF codec, but for the half that a test replaces.
type fake struct {
	codec.CRLFCodec
	decode decodeFunc
	encode func(dst, msg []byte) ([]byte, error)
}

func (f fake) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	if f.decode == nil {
		return f.CRLFCodec.Decode(buf, scanned, eof)
	}
	return f.decode(buf, scanned, eof)
}

func (f fake) Encode(dst, msg []byte) ([]byte, error) { return f.encode(dst, msg) }

func lines() endpoint.Codec { return codec.Lines(16) }

func cutCRLF(buf []byte, from int) ([]byte, int, error) {
	if i := bytes.Index(buf[from:], []byte("\r\n")); i >= 0 {
		return buf[:from+i], from + i + 2, nil
	}
	return nil, 0, nil
}

func TestDecodeCatchesBrokenDecoders(t *testing.T) {
	var kept []byte
	for name, tc := range map[string]struct {
		decode decodeFunc
		want   string
	}{
		"misses a terminator that straddles two pieces": {func(buf []byte, scanned int, _ bool) ([]byte, int, error) {
			return cutCRLF(buf, scanned)
		}, "but in one piece"},
		"takes one read for one frame": {func(buf []byte, _ int, _ bool) ([]byte, int, error) {
			return buf, len(buf), nil
		}, "but in one piece"},
		"takes EOF for the end of the first frame": {func(buf []byte, _ int, eof bool) ([]byte, int, error) {
			if eof {
				return buf, len(buf), nil
			}
			return cutCRLF(buf, 0)
		}, "EOF with the last piece: true"},
		"keeps a slice of the buffer": {func(buf []byte, scanned int, _ bool) ([]byte, int, error) {
			if scanned == 0 {
				kept = buf[:1]
			}
			msg, n, err := cutCRLF(buf, 0)
			if n > 0 {
				msg[0] = kept[0]
			}
			return msg, n, err
		}, "but in one piece"},
		"reads a header that has not arrived": {func(buf []byte, _ int, _ bool) ([]byte, int, error) {
			_ = buf[:2]
			return cutCRLF(buf, 0)
		}, "panicked"},
		"consumes too much": {func(buf []byte, _ int, _ bool) ([]byte, int, error) {
			return buf, len(buf) + 1, nil
		}, "consumed"},
		"returns a message without consuming it": {func(buf []byte, _ int, _ bool) ([]byte, int, error) {
			return buf, 0, nil
		}, "consumed nothing"},
	} {
		for _, input := range []string{"ab\r\ncd\r\n", strings.Repeat("abc\r\n", 10), strings.Repeat("abc\r\n", 500)} {
			t.Run(fmt.Sprint(name, "/", len(input)), func(t *testing.T) {
				r := &recorder{TB: t}
				_, _ = endpointtest.Decode(r, func() endpoint.Codec {
					return fake{CRLFCodec: codec.CRLFLines(len(input)), decode: tc.decode}
				}, input)
				assert.Contains(t, r.failures, tc.want)
			})
		}
	}
}

func TestDecodeCatchesALimitThatIsNotEnforced(t *testing.T) {
	r := &recorder{TB: t}
	_, _ = endpointtest.Decode(r, func() endpoint.Codec {
		return fake{CRLFCodec: codec.CRLFLines(4), decode: func(buf []byte, _ int, _ bool) ([]byte, int, error) { return cutCRLF(buf, 0) }}
	}, "far too long\r\n")
	assert.Contains(t, r.failures, "MaxFrame is 6")
}

func TestDecodeTriesEverySplitOfAShortInput(t *testing.T) {
	seen := map[string]bool{}
	_, err := endpointtest.Decode(t, func() endpoint.Codec {
		var sizes []int
		return fake{CRLFCodec: codec.CRLFLines(10), decode: func(buf []byte, _ int, _ bool) ([]byte, int, error) {
			sizes = append(sizes, len(buf))
			if len(buf) == 10 {
				seen[fmt.Sprint(sizes)] = true
			}
			return cutCRLF(buf, 0)
		}}
	}, "12345678\r\n")
	require.NoError(t, err)
	assert.Len(t, seen, 1<<9)
}

func TestVerifyRoundTripCatchesBrokenEncoders(t *testing.T) {
	for want, encode := range map[string]func(dst, msg []byte) ([]byte, error){
		`gave 2 messages ["a" "b"]`: func(dst, msg []byte) ([]byte, error) { return append(append(dst, msg...), "\r\n"...), nil },
		"did not append":            func(_, msg []byte) ([]byte, error) { return msg, nil },
		"changed the message":       func(dst, msg []byte) ([]byte, error) { clear(msg); return dst, nil },
	} {
		r := &recorder{TB: t}
		endpointtest.VerifyRoundTrip(r, func() endpoint.Codec { return fake{CRLFCodec: codec.CRLFLines(8), encode: encode} }, "a\r\nb")
		assert.Contains(t, r.failures, want)
	}
}

func TestVerifyRoundTripReturnsWhatWasRefused(t *testing.T) {
	assert.Equal(t, []string{"a\nb"}, endpointtest.VerifyRoundTrip(t, lines, "a", "a\nb", ""))
}

func TestVerifyCodecComparesMessagesAndError(t *testing.T) {
	long := strings.Repeat("x", 17)
	for _, wrong := range []endpointtest.Case{
		{Input: "a\n", Want: []string{"b"}},
		{Input: "a\n", Want: []string{"a"}, Err: codec.ErrTooLarge},
		{Input: long},
		{Input: long, Err: endpoint.ErrTruncated},
	} {
		r := &recorder{TB: t}
		endpointtest.VerifyCodec(r, lines, wrong)
		assert.Contains(t, r.failures, ", want ", "%+v", wrong)
	}
}

func TestStartServesUntilTheTestEnds(t *testing.T) {
	var s *endpointtest.Server
	echo := endpoint.Protocol{
		Codec:   lines(),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(line) }),
	}
	t.Run("serving", func(t *testing.T) {
		s = endpointtest.Start(t, echo)
		conn := s.Dial(t)
		fmt.Fprint(conn, "hello\r\n")
		reply, err := bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "hello\n", reply)
	})
	_, err := s.Reactor.Listen("tcp", "127.0.0.1:0", echo)
	assert.Error(t, err, "the reactor is closed")
}
