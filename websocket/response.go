package websocket

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/endpoint"
)

const (
	// maxResponseHead bounds the heads of a response and of the informational ones before it.
	maxResponseHead = 256 << 10
	// A refusal's body only explains it, so it gets little room and time.
	maxRefusalBody, refusalBodyTime = 4 << 10, time.Second
)

// clientHandshake is one Dial's exchange of request and response.
type clientHandshake struct {
	dialer   *Dialer
	compress bool          // it is offered
	request  *http.Request // until open has run

	// Dial's context may end while open runs. Whichever of open and result takes mu first
	// decides, so that a handler has callbacks only if Dial succeeds, and then always OnClose.
	mu       sync.Mutex
	begin    func(*endpoint.Conn, agreement) error // takes the connection over; nil once result has run
	response *http.Response
	err      error
}

// open is the endpoint's Open.
func (hs *clientHandshake) open(ep *endpoint.Conn) (endpoint.Handler, error) {
	defer func() { hs.request = nil }()
	if err := hs.request.Write(ep); err != nil {
		return nil, err
	}
	var agreed agreement
	response, err := readResponse(ep, hs.request)
	if err == nil {
		agreed, err = hs.check(response)
	}

	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.response, hs.err = response, err
	if err == nil && hs.begin != nil {
		err = hs.begin(ep, agreed)
	}
	return nil, err
}

// result takes the error of the reactor's Dial, and returns the response and the error of ours.
func (hs *clientHandshake) result(dialErr error) (*http.Response, error) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	response := hs.response
	// The endpoint keeps Open, and so hs, for as long as it lives.
	hs.response, hs.begin = nil, nil
	switch {
	case dialErr == nil:
		return response, nil
	case response != nil && hs.err != nil: // A reset may have followed the refusal, and must not hide it.
		return response, hs.err
	}
	return response, fmt.Errorf("websocket: %w", dialErr)
}

// check holds a response against RFC 6455 section 4.1 and RFC 7692 section 5.
func (hs *clientHandshake) check(response *http.Response) (agreed agreement, err error) {
	refuse := func(format string, args ...any) (agreement, error) {
		return agreement{}, fmt.Errorf("%w: "+format, append([]any{ErrHandshake}, args...)...)
	}
	sole := func(name string) string { return strings.Join(response.Header.Values(name), ", ") }
	agreed.subprotocol = sole("Sec-WebSocket-Protocol")
	switch {
	case response.StatusCode != http.StatusSwitchingProtocols:
		return refuse("the server answered %q", response.Status)
	case !isToken([]byte(sole("Upgrade")), "websocket"):
		return refuse("the Upgrade header does not name websocket")
	case !httpguts.HeaderValuesContainsToken(response.Header.Values("Connection"), "upgrade"):
		return refuse("the Connection header does not name upgrade")
	case sole("Sec-WebSocket-Accept") != acceptFor(hs.request.Header.Get("Sec-WebSocket-Key")):
		return refuse("Sec-WebSocket-Accept does not match our key")
	case agreed.subprotocol != "" && !slices.Contains(hs.dialer.Subprotocols, agreed.subprotocol):
		return refuse("the server chose the subprotocol %.100q, which we did not offer", agreed.subprotocol)
	}
	if extensions := sole("Sec-WebSocket-Extensions"); extensions != "" {
		p, ok := parseDeflate([]byte(extensions)) // which refuses a list
		if !ok || !hs.compress || p.clientWindow == anyWindow {
			return refuse("the server chose the extensions %.100q, which we did not offer", extensions)
		}
		agreed.window, agreed.history = cmp.Or(p.clientWindow, maxWindow), !p.serverNoTakeover
	}
	return agreed, nil
}

// responseSource is the part of an endpoint that a response is read from.
type responseSource interface {
	io.Reader
	io.ByteReader
	SetReadDeadline(time.Time)
}

// readResponse skips informational responses. After a 101 it has read nothing but the head.
func readResponse(from responseSource, request *http.Request) (*http.Response, error) {
	for room := maxResponseHead; ; {
		head, err := readHead(from, room)
		if err != nil {
			return nil, fmt.Errorf("%w: reading the response: %w", ErrHandshake, err)
		}
		room -= len(head)
		response, err := http.ReadResponse(bufio.NewReader(io.MultiReader(bytes.NewReader(head), from)), request)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%w: %.200w", ErrHandshake, err)
		case response.StatusCode == http.StatusSwitchingProtocols:
			response.Body = http.NoBody
			return response, nil
		case response.StatusCode/100 != 1:
			from.SetReadDeadline(time.Now().Add(refusalBodyTime))
			body, _ := io.ReadAll(io.LimitReader(response.Body, maxRefusalBody)) // The refusal is the error that matters.
			response.Body = io.NopCloser(bytes.NewReader(body))
			return response, nil
		}
	}
}

// readHead reads up to the first empty line, byte by byte, since frames may follow it.
func readHead(from io.ByteReader, limit int) (head []byte, err error) {
	const start = "HTTP/"
	for !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")) {
		b, err := from.ReadByte()
		if errors.Is(err, endpoint.ErrFrameTimeout) {
			continue // The limit is HandshakeTimeout, which may be longer.
		}
		head = append(head, b)
		switch {
		case errors.Is(err, io.EOF):
			return nil, io.ErrUnexpectedEOF
		case err != nil:
			return nil, err
		case len(head) > limit:
			return nil, fmt.Errorf("its head is over %d bytes", maxResponseHead)
		case len(head) == len(start) && string(head) != start:
			return nil, fmt.Errorf("it begins with %q, which is not HTTP", head)
		}
	}
	return head, nil
}
