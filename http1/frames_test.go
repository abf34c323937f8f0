package http1_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint/endpointtest"
)

// goClient returns net/http's client for one version, which in HTTP/2 starts with the preface.
func goClient(t testing.TB, major int) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), DisableCompression: true, ExpectContinueTimeout: time.Minute}
	transport.Protocols.SetHTTP1(major == 1)
	transport.Protocols.SetUnencryptedHTTP2(major == 2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 30 * time.Second}
}

func eachVersion(t *testing.T, test func(*testing.T, *http.Client)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) { test(t, goClient(t, major)) })
	}
}

func eachVersionInFakeTime(t *testing.T, test func(*testing.T, *http.Client)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), inFakeTime(func(t *testing.T) { test(t, goClient(t, major)) }))
	}
}

// dialFrom makes a client of goClient's reach s, whatever the URL says.
func dialFrom(t *testing.T, client *http.Client, s dialer) *http.Client {
	client.Transport.(*http.Transport).DialContext = func(context.Context, string, string) (net.Conn, error) { return s.Dial(t), nil }
	return client
}

// streamTranscript describes all that a client can tell of a response in HTTP/2, but for the time.
func streamTranscript(t *testing.T, s *endpointtest.Server, method, path string) string {
	req, err := http.NewRequest(method, "http://"+s.Addr+path, nil)
	require.NoError(t, err)
	if method == http.MethodPost {
		req.Body, req.Trailer = io.NopCloser(strings.NewReader("q=2")), http.Header{"Sum": {"1"}}
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	client := goClient(t, 2)
	defer client.CloseIdleConnections()
	res, err := client.Transport.RoundTrip(req)
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	if res.Header.Get("Date") != "" {
		res.Header.Set("Date", "some")
	}
	return fmt.Sprint(res.Status, res.Header, res.Trailer, string(body))
}

// framer is an HTTP/2 client that sends what it is told to, with x/net's frames.
type framer struct {
	*http2.Framer
	t    testing.TB
	conn socket
	held *heldWriter
}

// heldWriter lets several frames leave in one write.
type heldWriter struct {
	io.Writer
	batch *bytes.Buffer
}

func (w *heldWriter) Write(p []byte) (int, error) {
	if w.batch != nil {
		return w.batch.Write(p)
	}
	return w.Writer.Write(p)
}

func dialFrames(t testing.TB, s dialer, settings ...http2.Setting) *framer {
	t.Helper()
	c := dial(t, s).send(http2.ClientPreface)
	f := &framer{t: t, conn: c.socket, held: &heldWriter{Writer: c}}
	f.Framer = http2.NewFramer(f.held, c.in)
	f.AllowIllegalWrites, f.ReadMetaHeaders = true, hpack.NewDecoder(4096, nil)
	f.must(f.WriteSettings(settings...))
	return f
}

func (f *framer) must(err error) *framer {
	f.t.Helper()
	require.NoError(f.t, err)
	return f
}

// together sends the frames that write makes in one write. The server may close before it has taken all.
func (f *framer) together(write func()) *framer {
	f.held.batch = new(bytes.Buffer)
	write()
	_, _ = f.conn.Write(f.held.batch.Bytes())
	f.held.batch = nil
	return f
}

// block encodes names and values with no reference to any earlier block.
func block(fields ...string) []byte {
	var out bytes.Buffer
	encoder := hpack.NewEncoder(&out)
	for i := 0; i < len(fields); i += 2 {
		_ = encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1], Sensitive: true})
	}
	return out.Bytes()
}

func requestBlock(method, path string, fields ...string) []byte {
	return block(append([]string{":method", method, ":scheme", "http", ":authority", "a", ":path", path}, fields...)...)
}

func (f *framer) headers(id uint32, end bool, encoded []byte) *framer {
	f.t.Helper()
	n := min(len(encoded), 16<<10)
	f.must(f.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: encoded[:n], EndStream: end, EndHeaders: n == len(encoded)}))
	for encoded = encoded[n:]; len(encoded) > 0; encoded = encoded[n:] {
		n = min(len(encoded), 16<<10)
		f.must(f.WriteContinuation(id, n == len(encoded), encoded[:n]))
	}
	return f
}

func (f *framer) request(id uint32, end bool, method, path string, fields ...string) *framer {
	f.t.Helper()
	return f.headers(id, end, requestBlock(method, path, fields...))
}

func (f *framer) data(id uint32, end bool, data []byte) *framer {
	f.t.Helper()
	for ; len(data) > 16<<10; data = data[16<<10:] {
		f.must(f.WriteData(id, false, data[:16<<10]))
	}
	return f.must(f.WriteData(id, end, data))
}

// next returns the next frame, leaving out SETTINGS and WINDOW_UPDATE, which must be of type F.
func next[F http2.Frame](f *framer) F {
	f.t.Helper()
	for {
		frame, err := f.ReadFrame()
		require.NoError(f.t, err)
		if want, ok := frame.(F); ok {
			return want
		}
		if kind := frame.Header().Type; kind != http2.FrameSettings && kind != http2.FrameWindowUpdate {
			f.t.Fatalf("got %+v, want a %T", frame, *new(F))
		}
	}
}

func (f *framer) header(id uint32) map[string]string {
	f.t.Helper()
	frame, fields := next[*http2.MetaHeadersFrame](f), map[string]string{}
	require.Equal(f.t, id, frame.StreamID)
	for _, field := range frame.Fields {
		fields[field.Name] = field.Value
	}
	return fields
}

// body reads DATA up to the end of the stream.
func (f *framer) body(id uint32) string {
	f.t.Helper()
	var body []byte
	for {
		frame := next[*http2.DataFrame](f)
		require.Equal(f.t, id, frame.StreamID)
		body = append(body, frame.Data()...)
		if frame.StreamEnded() {
			return string(body)
		}
	}
}

// answer requires a response with that status, and returns its body.
func (f *framer) answer(id uint32, status string) string {
	f.t.Helper()
	require.Equal(f.t, status, f.header(id)[":status"])
	return f.body(id)
}

func (f *framer) expectReset(id uint32, code http2.ErrCode) *framer {
	f.t.Helper()
	frame := next[*http2.RSTStreamFrame](f)
	require.Equal(f.t, fmt.Sprint(id, code), fmt.Sprint(frame.StreamID, frame.ErrCode))
	return f
}

// sync returns once the server has handled all that was sent, and requires that it had nothing else to say.
func (f *framer) sync() *framer {
	f.t.Helper()
	f.must(f.WritePing(false, [8]byte{1}))
	require.True(f.t, next[*http2.PingFrame](f).IsAck())
	return f
}

// expectGoAway skips to a GOAWAY with that code, requires the connection to close, and returns the reason given.
func (f *framer) expectGoAway(code http2.ErrCode) string {
	f.t.Helper()
	for {
		frame, err := f.ReadFrame()
		require.NoError(f.t, err)
		if goAway, ok := frame.(*http2.GoAwayFrame); ok {
			reason := string(goAway.DebugData())
			require.Equal(f.t, code, goAway.ErrCode, reason)
			f.expectEOF()
			return reason
		}
	}
}

func (f *framer) expectEOF() {
	f.t.Helper()
	_, err := f.ReadFrame()
	require.ErrorIs(f.t, err, io.EOF)
	f.conn.Close()
}
