package codec_test

import (
	"bufio"
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func always(c endpoint.Codec) func() endpoint.Codec { return func() endpoint.Codec { return c } }

func gives(input string, msgs ...string) endpointtest.Case {
	return endpointtest.Case{Input: input, Want: msgs}
}

func fails(input string, err error, earlier ...string) endpointtest.Case {
	return endpointtest.Case{Input: input, Want: earlier, Err: err}
}

func TestLastFrameWithoutItsTerminatorIsCutAndTheErrorNamesIt(t *testing.T) {
	for _, tc := range []struct {
		codec       endpoint.Codec
		input, want string
	}{
		{codec.Lines(9), "a\nbc", `no line end "\n" after the last 2 bytes`},
		{codec.Lines(9), "a\r\nbc\r", `no line end "\n" after the last 3 bytes`},
		{codec.CRLFLines(9), "a\r\nbc", `no line end "\r\n"`},
		{codec.Delimited("\r\n", 9), "a\r\nbc\r", `no line end "\r\n"`},
		{codec.Delimited("\x00", 9), "a\x00bc", `no terminator "\x00"`},
		{codec.Split(bufio.ScanLines, "\n", 9), "a\nbc", `no line end "\n"`},
		{codec.Split(bufio.ScanWords, " ", 9), "a   bc", `no terminator " "`},
		{codec.Split(bufio.ScanRunes, "", 9), "a\xe6\x97", "no terminator after the last 2 bytes"},
		{codec.Split(commas, ",", 9), "a,bc", `no terminator ","`},
	} {
		msgs, err := endpointtest.Decode(t, always(tc.codec), tc.input)
		assert.Equal(t, []string{"a"}, msgs, "%q", tc.input)
		assert.ErrorIs(t, err, endpoint.ErrTruncated, "%q", tc.input)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "%q", tc.input)
		assert.ErrorContains(t, err, tc.want)
	}
}

func TestLinesAsPeopleSendThem(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.Lines(6).OrEOF()),
		gives(""),
		gives("a\nb\r\nc", "a", "b", "c"),
		gives("\n\r\n\n", "", "", ""),
		gives("a\r", "a"),
		gives("a\rb\r\r\n", "a\rb\r"),
		gives("日本\r\n\xff\x00\n", "日本", "\xff\x00"),
		gives("123456\r\n123456\n123456\r", "123456", "123456", "123456"),
		fails("ok\n1234567", codec.ErrTooLarge, "ok"),
		fails("123456\r\r\n", codec.ErrTooLarge),
	)
}

func TestCRLFLinesAreStrict(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.CRLFLines(4)),
		gives("\r\n1234\r\n", "", "1234"),
		fails("a\r\n\n.\r\n", codec.ErrMalformed, "a"),
		fails("a\n", codec.ErrMalformed),
		fails("a\r.\r\n", codec.ErrMalformed),
		fails("a\r\r\n", codec.ErrMalformed),
		fails("12345", codec.ErrTooLarge),
		fails("a", endpoint.ErrTruncated),
		fails("1234\r", endpoint.ErrTruncated),
	)
}

func TestDelimitedFindsADelimiterAcrossPieces(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.Delimited("aab", 3)),
		gives("aaabaab", "a", ""),
		gives("123aabaaaaab", "123", "aaa"),
		fails("123aa", endpoint.ErrTruncated),
		fails("1234", codec.ErrTooLarge),
		fails("123aaa", codec.ErrTooLarge),
	)
}

func TestFixedCutsRecords(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.Fixed(3)),
		gives("abcdef", "abc", "def"),
		fails("abcde", endpoint.ErrTruncated, "abc"),
	)
}

func TestLengthFieldLayouts(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.LengthPrefix(4, 3)),
		gives("\x00\x00\x00\x03abc\x00\x00\x00\x00", "abc", ""),
		fails("\x00\x00\x00\x04", codec.ErrTooLarge),
		fails("\xff\xff\xff\xff", codec.ErrTooLarge),
		fails("\x00\x00\x00", endpoint.ErrTruncated),
		fails("\x00\x00\x00\x02a", endpoint.ErrTruncated),
	)
	endpointtest.VerifyCodec(t, always(codec.LengthField{Offset: 1, Size: 4, Adjust: -4, Limit: 9}), // PostgreSQL
		gives("Q\x00\x00\x00\x06abX\x00\x00\x00\x04", "Qab", "X"),
		fails("Q\x00\x00\x00\x03", codec.ErrMalformed),
	)
	endpointtest.VerifyCodec(t, always(codec.LengthField{Offset: 4, Size: 2, Limit: 258}), // Modbus TCP
		gives("\x00\x01\x00\x00\x00\x02\x11\x07", "\x00\x01\x00\x00\x11\x07"),
	)
	endpointtest.VerifyCodec(t, always(codec.LengthField{Size: 3, LittleEndian: true, Adjust: 1, Limit: 9}), // MySQL
		gives("\x01\x00\x00\x00\x0e", "\x00\x0e"),
	)
	endpointtest.VerifyCodec(t, always(codec.LengthField{Offset: 1, Size: 1, KeepLength: true, Limit: 4}),
		gives("T\x02abU\x00", "T\x02ab", "U\x00"),
		fails("T\x03", codec.ErrTooLarge),
	)
	endpointtest.VerifyCodec(t, always(codec.LengthField{Size: 8, Adjust: 2, Limit: 9}),
		fails("\xff\xff\xff\xff\xff\xff\xff\xffa", codec.ErrTooLarge), // would wrap round to 1
		fails("\x7f\xff\xff\xff\xff\xff\xff\xff", codec.ErrTooLarge),
		fails("\x00\x00\x00\x01\x00\x00\x00\x00ab", codec.ErrTooLarge), // 0 as a 32-bit int
	)
}

func TestVarintPrefixes(t *testing.T) {
	long := strings.Repeat("x", 300)
	endpointtest.VerifyCodec(t, always(codec.Varint(300)),
		gives("\x00\x01a\xac\x02"+long, "", "a", long),
		gives("\x81\x80\x00a", "a"),
		fails("\xad\x02", codec.ErrTooLarge),
		fails(strings.Repeat("\xff", 9)+"\x01", codec.ErrTooLarge),
		fails(strings.Repeat("\xff", 9)+"\x02", codec.ErrMalformed),
		fails(strings.Repeat("\x80", 10), codec.ErrMalformed),
		fails("\x80", endpoint.ErrTruncated),
	)
	endpointtest.VerifyCodec(t, always(codec.MQTT(301)),
		gives("\xc0\x00\x30\xac\x02"+long, "\xc0", "\x30"+long),
		fails("\x30\xff\xff\xff\x7f", codec.ErrTooLarge),
		fails("\x30\x80\x80\x80\x80", codec.ErrMalformed),
		fails("\x30", endpoint.ErrTruncated),
	)
}

func commas(data []byte, atEOF bool) (int, []byte, error) {
	if field, _, found := bytes.Cut(data, []byte(",")); found {
		return len(field) + 1, field, nil
	}
	if atEOF {
		return 0, data, bufio.ErrFinalToken
	}
	return 0, nil, nil
}

func TestSplitFollowsTheScanner(t *testing.T) {
	endpointtest.VerifyCodec(t, always(codec.Split(bufio.ScanWords, " ", 5)), gives("a bc \n ", "a", "bc"))
	endpointtest.VerifyCodec(t, always(codec.Split(bufio.ScanWords, " ", 5).OrEOF()),
		gives("        a bc\n\n日 last", "a", "bc", "日", "last"),
		gives("12345", "12345"),
		fails("a 123456", codec.ErrTooLarge, "a"),
	)
	endpointtest.VerifyCodec(t, always(codec.Split(bufio.ScanLines, "\n", 5).OrEOF()), gives("a\r\n\nb", "a", "", "b"))
	endpointtest.VerifyCodec(t, always(codec.Split(commas, ",", 5).OrEOF()), gives("1,,23", "1", "", "23"))
}

// exercise takes data once as a peer's input and once as a message to send.
func exercise(t *testing.T, c framing, limit int, data string) {
	if c.Validate() != nil || len(data) > 200 {
		return
	}
	msgs, _ := endpointtest.Decode(t, always(c), data)
	for _, msg := range msgs {
		require.LessOrEqual(t, len(msg), limit)
	}
	if len(data) < limit { // Encode does not apply the limit
		endpointtest.VerifyRoundTrip(t, always(c), data, data)
	}
}

func FuzzText(f *testing.F) {
	f.Add("a\r\nb\n\r", "\r\n", uint8(9))
	f.Add("aaabaab-", "aab", uint8(2))
	f.Fuzz(func(t *testing.T, data, delimiter string, size uint8) {
		limit := int(size)
		exercise(t, codec.Lines(limit), limit, data)
		exercise(t, codec.CRLFLines(limit), limit, data)
		exercise(t, codec.Delimited(delimiter[:min(len(delimiter), 8)], limit), limit, data)
		exercise(t, codec.Split(bufio.ScanLines, "\n", limit), limit, data)

		if len(data) <= 200 {
			var want []string
			for s := bufio.NewScanner(strings.NewReader(data)); s.Scan(); {
				want = append(want, s.Text())
			}
			got, err := endpointtest.Decode(t, always(codec.Lines(200).OrEOF()), data)
			assert.NoError(t, err)
			assert.Equal(t, want, got, "Lines agrees with bufio.ScanLines")
		}
	})
}

func FuzzBinary(f *testing.F) {
	f.Add("Q\x00\x00\x00\x06ab", uint8(1), uint8(4), int8(-4), false, uint8(20))
	f.Add("\x02ab\x81\x00a", uint8(0), uint8(1), int8(0), true, uint8(3))
	f.Fuzz(func(t *testing.T, data string, offset, width uint8, adjust int8, little bool, size uint8) {
		limit := int(size)
		field := codec.LengthField{Offset: int(offset % 8), Size: int(width % 9), Adjust: int(adjust), LittleEndian: little, Limit: limit}
		exercise(t, field, limit, data)
		exercise(t, codec.Fixed(limit), limit, data)
		exercise(t, codec.Varint(limit), limit, data)
		exercise(t, codec.MQTT(limit), limit, data)

		field.KeepLength = true
		if field.Validate() == nil && len(data) <= 200 {
			frames, _ := endpointtest.Decode(t, always(field), data)
			assert.True(t, strings.HasPrefix(data, strings.Join(frames, "")), "whole frames add up to the input")
			assert.Empty(t, endpointtest.VerifyRoundTrip(t, always(field), frames...))
		}
	})
}
