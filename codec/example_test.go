package codec_test

import (
	"bufio"
	"fmt"

	"github.com/wharf/wharf/codec"
)

func ExampleLines() {
	lines := codec.Lines(8)
	msg, n, _ := lines.Decode([]byte("hello\r\nwor"), 0, false)
	fmt.Printf("%q from %d bytes\n", msg, n)

	_, _, err := lines.Decode([]byte("no end in sight"), 0, false)
	fmt.Println(err)

	_, err = lines.Encode(nil, []byte("hi\nQUIT"))
	fmt.Println(err)
	// Output:
	// "hello" from 7 bytes
	// codec: frame too large: at least 15 bytes, limit 8
	// codec: cannot encode message: the line has '\n' at byte 2
}

func ExampleCRLFLines() {
	_, _, err := codec.CRLFLines(998).Decode([]byte("DATA\n"), 0, false)
	fmt.Println(err)
	// Output: codec: malformed frame: LF without CR at byte 4 of a line
}

func ExampleDelimited() {
	msg, _, _ := codec.Delimited("]]>]]>", 1<<20).Decode([]byte("<hello/>]]>]]>"), 0, false)
	fmt.Printf("%s\n", msg)
	// Output: <hello/>
}

func ExampleLengthPrefix() {
	frame, _ := codec.LengthPrefix(2, 1024).Encode(nil, []byte("hi"))
	fmt.Printf("%q\n", frame)
	// Output: "\x00\x02hi"
}

// A PostgreSQL message has a type byte, and then a length that counts itself.
func ExampleLengthField() {
	postgres := codec.LengthField{Offset: 1, Size: 4, Adjust: -4, Limit: 1 << 20}
	msg, _, _ := postgres.Decode([]byte("Q\x00\x00\x00\x0dSELECT 1\x00"), 0, false)
	fmt.Printf("type %c, body %q\n", msg[0], msg[1:])
	// Output: type Q, body "SELECT 1\x00"
}

func ExampleMQTT() {
	const pingResponse = 0xd0
	frame, _ := codec.MQTT(1<<16).Encode(nil, []byte{pingResponse})
	fmt.Printf("% x\n", frame)
	// Output: d0 00
}

func ExampleSplit() {
	words := codec.Split(bufio.ScanWords, " ", 64)
	msg, _, _ := words.Decode([]byte("  one two"), 0, false)
	fmt.Printf("%s\n", msg)
	// Output: one
}
