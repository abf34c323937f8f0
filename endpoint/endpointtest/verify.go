package endpointtest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/wharf/wharf/endpoint"
)

// Case is an input for a codec and what should come of it.
type Case struct {
	// Input is all that the peer sends before it closes its side.
	Input string
	// Want lists the messages that Input gives.
	Want []string
	// Err is what [errors.Is] should find in the error that follows the messages:
	// nil for none, and [endpoint.ErrTruncated] if Input ends inside a frame.
	Err error
}

// VerifyCodec runs [Decode] on each case and checks the outcome.
func VerifyCodec(t testing.TB, newCodec func() endpoint.Codec, cases ...Case) {
	t.Helper()
	for _, c := range cases {
		msgs, err := Decode(t, newCodec, c.Input)
		if !slices.Equal(msgs, c.Want) || !errors.Is(err, c.Err) {
			t.Errorf("input %s gave %v, want %v", quote(c.Input), outcome{msgs, err}, outcome{c.Want, c.Err})
		}
	}
}

// Decode feeds input to a codec as a Conn would, followed by a clean EOF, and
// returns the messages and the error that ended them, if any. It suits a fuzz
// target, since it needs no expected result.
//
// It does so many times, each with a codec from newCodec and with the input cut
// differently: in every possible way up to 10 bytes; beyond that at each single
// place (or 256 of them), into even pieces from one byte up, and at random with
// a fixed seed. The buffer moves between calls, and stale bytes are overwritten.
//
// The test fails if the cuts change the messages or whether an error follows,
// or if the codec panics, consumes bytes it was not given, returns a message
// without consuming any, or waits for more than its MaxFrame.
func Decode(t testing.TB, newCodec func() endpoint.Codec, input string) ([]string, error) {
	t.Helper()
	whole, fault := feed(newCodec(), input, nil, false)
	if fault != nil {
		t.Errorf("input %s: %v", quote(input), fault)
		return whole.msgs, whole.err
	}
	for cuts := range splits(len(input)) {
		for _, earlyEOF := range []bool{false, true} {
			got, fault := feed(newCodec(), input, cuts, earlyEOF)
			if fault == nil && !got.same(whole) {
				fault = fmt.Errorf("gave %v, but in one piece %v", got, whole)
			}
			if fault != nil {
				t.Errorf("input %s cut at %.80s (EOF with the last piece: %t): %v", quote(input), fmt.Sprint(cuts), earlyEOF, fault)
				return whole.msgs, whole.err
			}
		}
	}
	return whole.msgs, whole.err
}

// VerifyRoundTrip encodes msgs into one stream, and fails the test unless
// [Decode] gives back exactly those that Encode accepted. It returns the ones
// that Encode refused. Try messages that look like frames: they must be refused
// or come back whole.
func VerifyRoundTrip(t testing.TB, newCodec func() endpoint.Codec, msgs ...string) (refused []string) {
	t.Helper()
	const earlier = "earlier output"
	var sent Case
	codec, stream := newCodec(), []byte(earlier)
	for _, msg := range msgs {
		before, arg := bytes.Clone(stream), []byte(msg)
		out, err := codec.Encode(stream, arg)
		if string(arg) != msg {
			t.Errorf("Encode changed the message %s, which belongs to the caller", quote(msg))
		}
		if err != nil {
			refused = append(refused, msg)
			continue
		}
		if !bytes.HasPrefix(out, before) {
			t.Errorf("Encode of %s did not append to dst", quote(msg))
			return refused
		}
		stream, sent.Want = out, append(sent.Want, msg)
	}
	sent.Input = string(stream[len(earlier):])
	VerifyCodec(t, newCodec, sent)
	return refused
}

// outcome is what a handler would have seen.
type outcome struct {
	msgs []string
	err  error
}

// same does not compare the errors themselves: a codec that has seen more of a
// bad frame may have something else to say about it.
func (o outcome) same(other outcome) bool {
	return slices.Equal(o.msgs, other.msgs) && (o.err == nil) == (other.err == nil)
}

func (o outcome) String() string {
	return fmt.Sprintf("%d messages %.40q and error %v", len(o.msgs), o.msgs[:min(len(o.msgs), 10)], o.err)
}

func quote(s string) string { return fmt.Sprintf("%.80q (%d bytes)", s, len(s)) }
