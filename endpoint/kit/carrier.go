package kit

import (
	"io"

	"github.com/wharf/wharf/endpoint"
)

// A Carrier holds a connection's stream of bytes in the frames of another protocol, as WebSocket
// does for MQTT. It serves one connection, and is called under that one's lock, so it must neither
// wait nor call the connection.
type Carrier interface {
	// Unwrap takes the next bytes from the peer, which may end anywhere, and leaves their payload in
	// p[:n]. It returns [io.EOF] at the frame that ends the stream. Any other error also ends the input,
	// after p[:n], and is the connection's cause. Each write to answers is one whole frame for
	// the peer. While the peer does not read, only the latest is kept.
	Unwrap(p []byte, answers io.Writer) (n int, err error)
	// InsideFrame reports whether the peer has more of a frame to send. FrameTimeout runs meanwhile,
	// and an end of the stream is [endpoint.ErrTruncated].
	InsideFrame() bool
	// Wrap appends the frame for the next piece of output to dst. An error aborts the connection.
	Wrap(dst, payload []byte) ([]byte, error)
	// AppendEnd appends the frame that ends the output. cause is nil for an orderly end.
	AppendEnd(dst []byte, cause error, shuttingDown bool) []byte
}

// Carry puts the rest of c into the frames of carrier, above any TLS and beneath any codec. It works
// while a callback runs, which usually goes on to call Switch. Input that is buffered already is
// unwrapped, and what was written before leaves as it is. From then on StartTLS and Detach fail.
func Carry(c *endpoint.Conn, carrier Carrier) error { return endpoint.Core().Carry(c, carrier) }
