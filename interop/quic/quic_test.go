// Package quic_test serves a Protocol on the streams of quic-go, by the recipe in docs/portability.md.
package quic_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const aborted quic.StreamErrorCode = 1 // Your protocol chooses its codes.

type quicStream struct {
	*quic.Stream
	conn *quic.Conn
}

func (s quicStream) LocalAddr() net.Addr  { return s.conn.LocalAddr() }
func (s quicStream) RemoteAddr() net.Addr { return s.conn.RemoteAddr() }

// quic-go's own Close ends only the output.
func (s quicStream) CloseWrite() error { return s.Stream.Close() }

func (s quicStream) Close() error {
	s.CancelRead(0)
	return s.Stream.Close()
}

func (s quicStream) Reset() error {
	s.CancelRead(aborted)
	s.CancelWrite(aborted)
	return nil
}

// These two make TLSState work.
func (s quicStream) HandshakeContext(context.Context) error { return nil }
func (s quicStream) ConnectionState() tls.ConnectionState   { return s.conn.ConnectionState().TLS }

func serveStreams(ctx context.Context, r *reactor.Reactor, conn *quic.Conn, p endpoint.Protocol) error {
	for {
		stream, err := conn.AcceptStream(ctx)
		if err != nil {
			return err
		}
		// AdoptConn waits for Open, and closes the stream if it fails.
		go func() { _, _ = r.AdoptConn(ctx, quicStream{stream, conn}, p) }()
	}
}

// session echoes lines, and passes on what happens to its connection.
type session struct {
	opened chan *endpoint.Conn
	causes chan error
}

func (session) OnMessage(c *endpoint.Conn, line []byte) error { return c.Send(line) }
func (s session) OnClose(_ *endpoint.Conn, cause error)       { s.causes <- cause }

type rig struct {
	*reactor.Reactor
	session
	client *quic.Conn
	t      *testing.T
}

// start allows one stream at a time, so a stream that either direction keeps alive holds up the next.
func start(t *testing.T) rig {
	cert := testkit.NewCertificate(t)
	serverTLS, clientTLS := cert.Server(), cert.Client()
	serverTLS.NextProtos, clientTLS.NextProtos = []string{"lines"}, []string{"lines"}
	l, err := quic.ListenAddr("127.0.0.1:0", serverTLS, &quic.Config{MaxIncomingStreams: 1})
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })

	r := rig{session: session{make(chan *endpoint.Conn, 8), make(chan error, 8)}, t: t}
	r.Reactor, err = reactor.New(reactor.Config{})
	require.NoError(t, err)
	r.client, err = quic.DialAddr(t.Context(), l.Addr().String(), clientTLS, nil)
	require.NoError(t, err)
	server, err := l.Accept(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = r.Close(), r.client.CloseWithError(0, ""), server.CloseWithError(0, "") })
	p := endpoint.Protocol{Codec: codec.Lines(100), Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		r.opened <- c
		return r.session, nil
	}}
	go func() { _ = serveStreams(t.Context(), r.Reactor, server, p) }()
	return r
}

// open returns both ends of a stream that has been seen to echo.
func (r rig) open() (*quic.Stream, *endpoint.Conn) {
	ctx, cancel := context.WithTimeout(r.t.Context(), testkit.Patience)
	defer cancel()
	stream, err := r.client.OpenStreamSync(ctx)
	require.NoError(r.t, err)
	require.NoError(r.t, stream.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(stream, "ping\n")
	require.NoError(r.t, err)
	_, err = io.ReadFull(stream, make([]byte, len("ping\n")))
	require.NoError(r.t, err)
	return stream, testkit.Receive(r.t, r.opened, "Open")
}

func (r rig) cause() error { return testkit.Receive(r.t, r.causes, "OnClose") }

func requireCancelled(t *testing.T, err error, code quic.StreamErrorCode) {
	t.Helper()
	var cancelled *quic.StreamError
	require.ErrorAs(t, err, &cancelled)
	assert.Equal(t, code, cancelled.ErrorCode)
	assert.True(t, cancelled.Remote)
}

// requireReset expects the server to cancel both directions.
func requireReset(t *testing.T, stream *quic.Stream) {
	t.Helper()
	_, err := io.ReadAll(stream)
	requireCancelled(t, err, aborted)
	testkit.Receive(t, stream.Context().Done(), "the end of the client's output")
}

func TestAStreamHasItsConnectionsAddressesAndTLSState(t *testing.T) {
	r := start(t)
	_, c := r.open()
	assert.Equal(t, r.client.RemoteAddr().String(), c.LocalAddr().String())
	assert.Equal(t, "udp", c.RemoteAddr().Network())
	assert.Equal(t, "127.0.0.1", c.RemoteAddrPort().Addr().String())
	assert.EqualValues(t, r.client.LocalAddr().(*net.UDPAddr).Port, c.RemoteAddrPort().Port())
	state, secure := c.TLSState()
	assert.True(t, secure)
	assert.Equal(t, "lines", state.NegotiatedProtocol)
}

func TestTheClientsHalfCloseIsAnsweredInFull(t *testing.T) {
	r, lines := start(t), bytes.Repeat([]byte("a line of a stream that outgrows its windows\n"), 200_000)
	for range 2 {
		stream, _ := r.open()
		go func() {
			_, _ = stream.Write(lines) // The comparison finds a failure.
			stream.Close()
		}()
		echoed, err := io.ReadAll(stream)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(lines, echoed))
		assert.NoError(t, r.cause())
	}
}

// collector passes lines on, and does not answer.
type collector struct {
	session
	lines chan string
}

func (k collector) OnMessage(_ *endpoint.Conn, line []byte) error {
	k.lines <- string(line)
	return nil
}

func TestInputGoesOnAfterTheServersHalfClose(t *testing.T) {
	r := start(t)
	stream, c := r.open()
	lines := make(chan string, 1)
	require.NoError(t, c.SetHandler(collector{r.session, lines}))
	require.NoError(t, c.CloseWrite())
	_, err := io.ReadAll(stream)
	require.NoError(t, err)
	_, err = io.WriteString(stream, "more\n")
	require.NoError(t, err)
	require.NoError(t, stream.Close())
	assert.Equal(t, "more", testkit.Receive(t, lines, "the line"))
	assert.NoError(t, r.cause())
}

func TestCloseDeliversTheOutputAndFreesTheStream(t *testing.T) {
	r, content := start(t), testkit.Pattern(1, 4<<20)
	stream, c := r.open()
	_, err := c.Write(content)
	require.NoError(t, err)
	require.NoError(t, c.Close())
	got, err := io.ReadAll(stream)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, got))
	assert.NoError(t, r.cause())
	r.open() // The client has never ended its own output.
}

func TestAbortCancelsBothDirections(t *testing.T) {
	r := start(t)
	stream, c := r.open()
	_, err := c.Write(make([]byte, 4<<20)) // A write is waiting for the client's window.
	require.NoError(t, err)
	c.Abort(nil)
	requireReset(t, stream)
	requireCancelled(t, context.Cause(stream.Context()), aborted)
	assert.ErrorIs(t, r.cause(), endpoint.ErrAborted)
	r.open()
}

func TestTheClientsCancelWriteIsAResetAndNeverEarnsACleanEnd(t *testing.T) {
	for _, pending := range []int{0, 4 << 20} {
		r := start(t)
		stream, c := r.open()
		_, err := c.Write(make([]byte, pending))
		require.NoError(t, err)
		stream.CancelWrite(7)
		requireCancelled(t, r.cause(), 7)
		requireReset(t, stream)
		assert.EqualValues(t, 1, r.Stats().Closed[endpoint.ReasonPeerLost])
		r.open()
	}
}

func TestTheClientsCancelReadIsAResetAtTheNextWrite(t *testing.T) {
	r := start(t)
	stream, c := r.open()
	stream.CancelRead(7)
	testkit.Until(t, "a write to fail", func() bool { return c.Send([]byte("news")) != nil })
	requireCancelled(t, r.cause(), 7)
	testkit.Receive(t, stream.Context().Done(), "the end of the client's output")
	requireCancelled(t, context.Cause(stream.Context()), aborted)
	r.open()
}

func TestTheEndOfTheQUICConnectionIsNoCleanEndOfItsStreams(t *testing.T) {
	r := start(t)
	r.open()
	require.NoError(t, r.client.CloseWithError(9, "gone"))
	var ended *quic.ApplicationError
	require.ErrorAs(t, r.cause(), &ended)
	assert.EqualValues(t, 9, ended.ErrorCode)
}

func TestShutdownEndsAStreamCleanly(t *testing.T) {
	r := start(t)
	stream, _ := r.open()
	require.NoError(t, r.Shutdown(t.Context()))
	_, err := io.ReadAll(stream)
	assert.NoError(t, err)
	assert.NoError(t, r.cause())
}
