package codec_test

import (
	"bufio"
	"bytes"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
)

// framing is what every codec of this package has.
type framing interface {
	Decode(buf []byte, scanned int, eof bool) ([]byte, int, error)
	Encode(dst, msg []byte) ([]byte, error)
	MaxFrame() int
	Validate() error
}

// framings returns one codec of each kind, for messages of the given size.
func framings(size int) map[string]framing {
	return map[string]framing{
		"Lines":         codec.Lines(size),
		"CRLFLines":     codec.CRLFLines(size),
		"Delimited":     codec.Delimited("\r\n.\r\n", size),
		"LongDelimiter": codec.Delimited(strings.Repeat("-", 70), size),
		"Fixed":         codec.Fixed(size),
		"LengthPrefix":  codec.LengthPrefix(4, size),
		"LengthField":   codec.LengthField{Offset: 1, Size: 8, Adjust: -8, LittleEndian: true, Limit: size},
		"KeepLength":    codec.LengthField{Offset: 2, Size: 3, KeepLength: true, Limit: size},
		"Varint":        codec.Varint(size),
		"MQTT":          codec.MQTT(size),
		"Split":         codec.Split(bufio.ScanLines, "\n", size+1),
	}
}

func encode(t testing.TB, c framing, size int) (msg, frame []byte) {
	msg = bytes.Repeat([]byte("x"), size)
	frame, err := c.Encode(nil, msg)
	require.NoError(t, err)
	return msg, frame
}

func TestWholeFramesAreNeitherCopiedNorAllocated(t *testing.T) {
	for name, c := range framings(200) {
		msg, buf := encode(t, c, 200)
		var got []byte
		allocs := testing.AllocsPerRun(100, func() {
			buf, _ = c.Encode(buf[:0], msg)
			got, _, _ = c.Decode(buf, 0, false)
		})
		assert.Zero(t, allocs, name)
		require.Len(t, got, 200, name)
		got[199] = '!'
		assert.Contains(t, string(buf), "!", "%s: the message is part of the input", name)
	}
}

func TestAppendingToAMessageLeavesTheNextFrameAlone(t *testing.T) {
	for name, c := range framings(16) {
		_, frame := encode(t, c, 16)
		msg, _, err := c.Decode(append(frame, frame...), 0, false)
		require.NoError(t, err, name)
		assert.Equal(t, len(msg), cap(msg), name)
	}
}

func TestTheLimitIsInclusiveAndTheErrorNamesIt(t *testing.T) {
	for name, c := range framings(300) {
		require.NoError(t, c.Validate(), name)
		_, frame := encode(t, c, 300)
		assert.LessOrEqual(t, len(frame), c.MaxFrame(), name)
		_, n, err := c.Decode(frame, 0, false)
		require.NoError(t, err, name)
		assert.Equal(t, len(frame), n, name)
		if name == "Fixed" {
			continue
		}
		_, frame = encode(t, c, 301)
		_, _, err = c.Decode(frame, 0, false)
		assert.ErrorIs(t, err, codec.ErrTooLarge, name)
		if name == "Split" { // its limit counts the terminator
			assert.ErrorContains(t, err, "302 bytes, limit 301")
		} else {
			assert.ErrorContains(t, err, "301 bytes, limit 300", name)
		}
	}
}

// A terminator planted in the part already scanned is found only by a codec
// that searches from the start again, which would take quadratic time.
func TestScannedBytesAreNotSearchedAgain(t *testing.T) {
	for _, c := range []framing{codec.Lines(99), codec.CRLFLines(99), codec.Delimited("\r\n", 99)} {
		_, n, err := c.Decode([]byte("ab\r\ncdefgh"), 8, false)
		assert.NoError(t, err, "%T", c)
		assert.Zero(t, n, "%T", c)
	}
}

func TestMaxFrameDoesNotOverflow(t *testing.T) {
	for name, c := range framings(math.MaxInt - 1) {
		assert.GreaterOrEqual(t, c.MaxFrame(), math.MaxInt-1, name)
	}
}

func TestAHugeLengthUnderAHugeLimitJustWaits(t *testing.T) {
	frame := []byte{0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 'x'}
	_, n, err := codec.LengthPrefix(8, math.MaxInt).Decode(frame, 0, false)
	assert.NoError(t, err)
	assert.Zero(t, n)
}

func TestBadArgumentsAreNamedAndNeverPanic(t *testing.T) {
	for _, tc := range []struct {
		c    framing
		want string
	}{
		{codec.Lines(0), "Lines: the limit must be positive, not 0"},
		{codec.CRLFLines(-1), "CRLFLines: the limit must be positive, not -1"},
		{codec.Delimited("", 1), "the delimiter is empty"},
		{codec.Delimited(";", 0), "the limit must be positive"},
		{codec.Fixed(0), "the size must be positive, not 0"},
		{codec.Fixed(-3), "the size must be positive, not -3"},
		{codec.LengthPrefix(1024, 4), "1, 2, 3, 4 or 8, not 1024"},
		{codec.LengthPrefix(5, 9), "not 5"},
		{codec.LengthField{}, "not 0"},
		{codec.LengthPrefix(2, 0), "the limit must be positive"},
		{codec.LengthField{Size: 1, Offset: -1, Limit: 9}, "offset must be from 0"},
		{codec.LengthField{Size: 1, Adjust: math.MinInt, Limit: 9}, "adjustment must be within"},
		{codec.LengthField{Size: 1, Offset: 6, Adjust: 4, Limit: 9}, "limit of 9 is below the smallest message, of 10 bytes"},
		{codec.Varint(-1), "the limit must be positive"},
		{codec.MQTT(0), "the limit must be positive"},
		{codec.Split(nil, "", 1), "the function is nil"},
		{codec.Split(bufio.ScanLines, "", -1), "the limit must be positive"},
	} {
		assert.ErrorContains(t, tc.c.Validate(), tc.want)
		// SetCodec does not validate, so Decode has to fail by itself.
		_, _, err := tc.c.Decode([]byte("\x01\x01input\r\n"), 0, false)
		assert.Error(t, err, tc.want)
		assert.NotPanics(t, func() { _, _ = tc.c.Encode(nil, []byte("x")) }, tc.want)
	}
}

func TestWireFormats(t *testing.T) {
	long := strings.Repeat("x", 300)
	for _, tc := range []struct {
		c          framing
		msg, frame string
	}{
		{codec.Lines(9), "a\rb", "a\rb\n"},
		{codec.Lines(9), long, long + "\n"},
		{codec.CRLFLines(9), "a", "a\r\n"},
		{codec.Delimited("--", 9), "-a", "-a--"},
		{codec.LengthPrefix(1, 9), "", "\x00"},
		{codec.LengthPrefix(2, 9), long, "\x01\x2c" + long},
		{codec.LengthPrefix(3, 9), long, "\x00\x01\x2c" + long},
		{codec.LengthPrefix(8, 9), "a", "\x00\x00\x00\x00\x00\x00\x00\x01a"},
		{codec.LengthField{Size: 4, LittleEndian: true, Limit: 9}, long, "\x2c\x01\x00\x00" + long},
		{codec.LengthField{Offset: 1, Size: 4, Adjust: -4, Limit: 9}, "Qab", "Q\x00\x00\x00\x06ab"},
		{codec.LengthField{Offset: 1, Size: 1, KeepLength: true, Limit: 9}, "T?ab", "T\x02ab"},
		{codec.Varint(9), long, "\xac\x02" + long},
		{codec.MQTT(9), "\xc0", "\xc0\x00"},
		{codec.MQTT(9), "\x30" + long, "\x30\xac\x02" + long},
		{codec.Split(bufio.ScanWords, " ", 9), "a", "a "},
	} {
		out, err := tc.c.Encode([]byte("before"), []byte(tc.msg))
		require.NoError(t, err, "%+v", tc.c)
		assert.Equal(t, "before"+tc.frame, string(out), "%+v", tc.c)
	}
}

func TestEncodeRefusesWhatWouldNotComeBack(t *testing.T) {
	for _, tc := range []struct {
		c         framing
		msg, want string
	}{
		{codec.Lines(9), "a\nb", `'\n' at byte 1`},
		{codec.Lines(9), "a\r", "ends with a carriage return"},
		{codec.CRLFLines(9), "a\rb", `'\r' at byte 1`},
		{codec.CRLFLines(9), "a\nb", `'\n' at byte 1`},
		{codec.Delimited("--", 9), "a--b", "at byte 1"},
		{codec.Delimited("--", 9), "ab-", "at byte 2"},
		{codec.Delimited("\r\n.\r\n", 9), "a\r\n.", "at byte 1"},
		{codec.Fixed(2), "abc", "3 bytes, but a record has 2"},
		{codec.Fixed(2), "a", "1 bytes, but a record has 2"},
		{codec.LengthPrefix(1, 999), strings.Repeat("x", 256), "length 256, but a 1-byte field holds at most 255"},
		{codec.LengthField{Size: 1, Adjust: -1, Limit: 999}, strings.Repeat("x", 255), "length 256"},
		{codec.LengthField{Offset: 2, Size: 1, Adjust: 1, Limit: 9}, "ab", "the header alone has 3"},
		{codec.MQTT(9), "", "needs a header byte"},
		{codec.Split(bufio.ScanWords, " ", 9), "a b", "one token"},
		{codec.Split(bufio.ScanWords, " ", 9), "", "one token"},
		{codec.Split(bufio.ScanLines, "\n", 9), "a\r", "one token"},
		{codec.Split(bufio.ScanLines, "", 9), "a", "one token"},
	} {
		out, err := tc.c.Encode([]byte("before"), []byte(tc.msg))
		assert.ErrorIs(t, err, codec.ErrCannotEncode, "%+v %q", tc.c, tc.msg)
		assert.ErrorContains(t, err, tc.want)
		assert.Equal(t, "before", string(out))
	}
}

func TestMQTTRefusesABodyThatNeedsAFifthLengthByte(t *testing.T) {
	_, err := codec.MQTT(9).Encode(nil, make([]byte, 1+1<<28)) // never touched, so never resident
	assert.ErrorContains(t, err, "length 268435456, but the field holds at most 268435455")
}

func TestSplitReportsAMisbehavingFunction(t *testing.T) {
	for _, tc := range []struct {
		advance int
		token   []byte
		err     error
		want    string
	}{
		{-1, nil, nil, bufio.ErrNegativeAdvance.Error()},
		{4, nil, nil, bufio.ErrAdvanceTooFar.Error()},
		{0, []byte{}, nil, "without advancing"},
		{1, nil, bufio.ErrFinalToken, bufio.ErrFinalToken.Error()},
		{1, []byte("a"), assert.AnError, assert.AnError.Error()},
	} {
		c := codec.Split(func([]byte, bool) (int, []byte, error) { return tc.advance, tc.token, tc.err }, "", 9)
		_, _, err := c.Decode([]byte("abc"), 0, false)
		assert.ErrorContains(t, err, tc.want)
	}
}

func BenchmarkDecode(b *testing.B) {
	for name, c := range framings(128) {
		b.Run(name, func(b *testing.B) {
			_, frame := encode(b, c, 128)
			buf := bytes.Clone(frame)
			b.SetBytes(int64(len(frame)))
			b.ReportAllocs()
			for b.Loop() {
				copy(buf[:16], frame) // Decode may have moved the header
				if _, n, err := c.Decode(buf, 0, false); n != len(buf) {
					b.Fatal(n, err)
				}
			}
		})
	}
}

func BenchmarkEncode(b *testing.B) {
	for name, c := range framings(128) {
		b.Run(name, func(b *testing.B) {
			msg, buf := encode(b, c, 128)
			b.SetBytes(int64(len(buf)))
			b.ReportAllocs()
			for b.Loop() {
				buf, _ = c.Encode(buf[:0], msg)
			}
		})
	}
}

// BenchmarkDecodeInPieces shows linear time: the rate should not fall as the
// frame grows. Split is the exception.
func BenchmarkDecodeInPieces(b *testing.B) {
	for label, size := range map[string]int{"16KiB": 16 << 10, "1MiB": 1 << 20} {
		for name, c := range framings(size) {
			b.Run(name+"/"+label, func(b *testing.B) {
				_, frame := encode(b, c, size)
				b.SetBytes(int64(len(frame)))
				for b.Loop() {
					for end := 256; end < len(frame); end += 256 {
						if _, n, err := c.Decode(frame[:end], end-256, false); n != 0 || err != nil {
							b.Fatal(n, err)
						}
					}
				}
			})
		}
	}
}
